//! Small problems that together take a kernel along every path that some launch can take.

use crate::{
    AttentionLayout, AttentionProblem, AttentionSpec, DecodeProblem, DecodeSpec, GemmProblem,
    GemmSpec, MoeProblem, MoeSpec, Problem, Routing, Scales, Spec, Split,
};

/// More iterations than a loop has unrolled copies, as a rule.
const ITERATIONS: u32 = 8;
/// The most workgroups on one tile that each get [`ITERATIONS`] steps.
const MAX_SHARERS: u32 = 320;

impl Spec {
    /// Problems that together reach every path of the kernel: whole and ragged tiles, long and
    /// empty loops, and each kind of store. The first is the most telling.
    ///
    /// They follow the tile, so ask a spec that is [resolved](Self::resolved).
    pub fn covering_problems(&self) -> Vec<Problem> {
        match self {
            Self::Gemm(spec) => gemm(spec).into_iter().map(Problem::from).collect(),
            Self::Moe(spec) => moe(spec).map(Problem::from).into(),
            Self::Attention(spec) => attention(spec).into_iter().map(Problem::from).collect(),
            Self::Decode(spec) => decode(spec).map(Problem::from).into(),
            Self::Softmax(spec) => {
                spec.covering_problems().into_iter().map(Problem::from).collect()
            }
            Self::RmsNorm(spec) => {
                spec.covering_problems().into_iter().map(Problem::from).collect()
            }
        }
    }
}

fn gemm(spec: &GemmSpec) -> Vec<GemmProblem> {
    let (ragged, granules) = (GemmProblem::ragged(spec), spec.size_granules());
    let [m, n, k] = spec.tile.map_or([128, 128, 64], |tile| tile.0);
    let m = m / spec.halves();
    let sized = |sizes: [u32; 3]| {
        let [m, n, k] = [0, 1, 2].map(|axis| sizes[axis].next_multiple_of(granules[axis]));
        GemmProblem::new(m, n, k)
    };
    let sharers = match spec.split {
        Split::None => 1,
        Split::SplitK(parts) => parts,
        Split::StreamK(workgroups) => workgroups.unwrap_or(MAX_SHARERS),
    };
    let mut problems = vec![
        ragged,
        sized([m + 5, n + 3, k + 1]).with_batch(2).with_alpha(2.0).with_beta(-1.0),
        sized([m, n, 3 * k]).with_beta(1.0),
        sized([3, 2, 0]).with_beta(2.0),
        // Columns of D this far apart do not fit a buffer.
        sized([m - 1, 2, k]).with_leading([None, None, None, Some(1 << 30)]),
    ];
    // Row-major MX scales may be fetched eight steps at a time, into two buffers.
    problems.extend((spec.scales == Scales::Mx).then(|| sized([7, 5, (2 * ITERATIONS + 1) * k])));
    // Shared among many workgroups, the first problem leaves each too few steps for its whole loop.
    problems.extend(
        (sharers > 1).then(|| sized([7, 5, sharers.min(MAX_SHARERS) * ITERATIONS * k + 1])),
    );
    problems
}

fn moe(spec: &MoeSpec) -> [MoeProblem; 6] {
    let ([m, n, k], granules) =
        (spec.gemm.tile.map_or([128, 128, 64], |tile| tile.0), spec.gemm.size_granules());
    let sized = |sizes: [u32; 3], experts, top_k| {
        let sizes = [0, 1, 2].map(|axis| sizes[axis].next_multiple_of(granules[axis]));
        MoeProblem::new(sizes, experts, top_k)
    };
    let m = m / spec.gemm.halves();
    [
        MoeProblem::ragged(spec),
        // Fewer slots than experts, and than a block.
        sized([m, 2, k + 1], 11, 5).with_routing(Routing::Stray),
        sized([m + 3, n + 5, k], 2, 1).with_routing(Routing::Stray),
        sized([m, n, 3 * k], 1, 1),
        sized([8, 2 * n, 0], 4, 2).with_routing(Routing::OneExpert),
        // Enough slots for any kernel to sort them first, and to count them in words of their own.
        // Most of their blocks spill.
        sized([8, 1025, 8], 2, 2).with_routing(Routing::OneExpert),
    ]
}

fn attention(spec: &AttentionSpec) -> Vec<AttentionProblem> {
    let [queries, keys] = spec.tile.map_or([256, 64], |tile| tile.0);
    let grouped = AttentionProblem::new(2, queries + 1).with_kv_heads(1);
    let mut problems = vec![
        AttentionProblem::new(2, 333),
        AttentionProblem::new(1, 7).with_seq_k((ITERATIONS + 2) * keys),
        grouped.clone().with_batch(2).with_seq_k(5).with_layout(AttentionLayout::Qkv),
        AttentionProblem::new(1, 7).with_seq_k(keys + 1).with_scale(-0.25),
        AttentionProblem::new(1, 7).with_seq_k(3 * keys).with_scale(1e6),
    ];
    let packed = grouped.with_seqs(&[5, 0, queries, 3]).with_seqs_k(&[keys + 2, 4, 9, 0]);
    problems.extend(spec.varlen.then_some(packed));
    problems
}

fn decode(spec: &DecodeSpec) -> [DecodeProblem; 3] {
    let [queries, keys] = spec.tile.map_or([16, 64], |tile| tile.0);
    // Long enough for its shares to be merged in two levels, unless its heads are tiny.
    let long = ((2304 << 10) / spec.token_bytes().max(64)).max(ITERATIONS * keys) + 3;
    [
        DecodeProblem::new(1, 8, 555),
        DecodeProblem::new(0, 6, 0).with_kv_heads(1).with_seqs_k(&[long, 0, 5]),
        DecodeProblem::new(0, 2 * (queries / 3 + 1), 0)
            .with_kv_heads(2)
            .with_seq_q(3)
            .with_seqs_k(&[keys + 1, 2]),
    ]
}
