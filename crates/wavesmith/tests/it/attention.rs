//! What a serving engine asks of attention.

use wavesmith::{
    ArgValues, AttentionProblem, AttentionSpec,
    DataType::{Bf16, F16, F32, I32},
    Kernel,
    Processor::{self, Gfx942, Gfx950},
    kernels::AttentionLayout,
};

use crate::{
    graph_kernels::assert_verifies,
    host::{Array, run},
};

#[test]
fn every_feature_verifies_at_once_on_every_target() {
    let packed =
        AttentionProblem::new(2, 0).with_seqs(&[5, 0, 70, 3]).with_seqs_k(&[200, 7, 70, 0]);
    for (index, &processor) in Processor::REPRESENTATIVES.iter().enumerate() {
        let spec = AttentionSpec::new(processor, [F16, Bf16][index % 2], 72).with_waves(2);
        let spec = spec.with_varlen(true).with_causal(index % 3 > 0).with_window(40);
        assert_verifies(spec.with_sinks(true).with_softcap(20.0).with_lse(true), [packed.clone()]);
    }
}

#[test]
fn any_head_size_verifies_in_any_layout() {
    let layouts = [AttentionLayout::Bhsd, AttentionLayout::Bshd, AttentionLayout::Qkv];
    let sizes = [[256, 256], [192, 128], [256, 200], [1, 1], [20, 36]];
    for (index, &processor) in Processor::REPRESENTATIVES.iter().enumerate() {
        let [head_dim, head_dim_v] = sizes[index % sizes.len()];
        let spec = AttentionSpec::new(processor, F16, head_dim).with_head_dim_v(head_dim_v);
        let problem = AttentionProblem::new(2, 9).with_kv_heads(1).with_seq_k(70);
        assert_verifies(spec.with_lse(true), [problem.with_layout(layouts[index % 3])]);
    }
}

#[test]
fn capped_scores_fit_where_factors_are_held_twice() {
    let spec = AttentionSpec::new(Processor::Gfx1100, F16, 256).with_softcap(30.0);
    assert_verifies(spec, [AttentionProblem::new(1, 20)]);
}

#[test]
fn the_search_finds_each_of_many_packed_sequences() {
    let lengths: Vec<_> = (0..300).map(|index| [0, 0, 0, 0, 17, 0, 0, 1][index % 8]).collect();
    let spec = AttentionSpec::new(Gfx942, F16, 16).with_tile([16, 16]).with_varlen(true);
    assert_verifies(spec, [AttentionProblem::new(1, 0).with_seqs(&lengths)]);
}

/// One head of eight elements, whose first element is `first` for each token.
fn tokens(name: &str, first: impl IntoIterator<Item = f64>) -> Array<'_> {
    Array(
        name,
        F16,
        first.into_iter().flat_map(|first| [first, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]).collect(),
    )
}

fn small(processor: Processor) -> AttentionSpec {
    AttentionSpec::new(processor, F16, 8).with_tile([32, 32])
}

#[test]
fn garbage_reaches_only_the_queries_that_see_it() {
    for processor in [Gfx942, Gfx950] {
        let kernel = Kernel::generate(small(processor).with_causal(true).with_window(2)).unwrap();
        let arrays = [
            tokens("q", [0.0; 6]),
            tokens("k", [0.0, 0.0, 0.0, 0.0, 0.0, f64::NAN]),
            tokens("v", [2.0, f64::INFINITY, 4.0, 8.0, 16.0, 1.0]),
            tokens("o", [0.0; 6]),
        ];
        let got =
            run(&kernel, &ArgValues::new().with("heads", 1).with("seq_q", 6), &arrays).unwrap();
        let first: Vec<_> = got.iter().step_by(8).map(|x| x.is_finite().then_some(*x)).collect();
        assert_eq!(first, [Some(2.0), None, None, Some(6.0), Some(12.0), None], "{processor}");
        assert_eq!(got[8 + 1], 0.0, "the other elements of a query that sees infinity");
    }
}

#[test]
fn scores_of_any_size_pick_the_highest_key() {
    let kernel = Kernel::generate(small(Gfx950)).unwrap();
    for (query, scale, want) in [(60000.0, 1e3, 99.0), (-60000.0, 1e3, 0.0), (60000.0, -7.0, 0.0)] {
        let keys = (0..100).map(|key| 30000.0 + 16.0 * f64::from(key));
        let arrays = [
            tokens("q", [query]),
            tokens("k", keys),
            tokens("v", (0..100).map(f64::from)),
            tokens("o", [-1.0]),
        ];
        let sizes = ArgValues::new().with("heads", 1).with("seq_q", 1).with("seq_k", 100);
        assert_eq!(run(&kernel, &sizes.with("scale", scale), &arrays).unwrap()[0], want);
    }
}

#[test]
fn wrong_lengths_touch_nothing_outside_the_buffers() {
    let kernel =
        Kernel::generate(small(Gfx942).with_varlen(true).with_causal(true).with_lse(true)).unwrap();
    let (least, most) = (f64::from(i32::MIN), f64::from(i32::MAX));
    let sizes = ArgValues::new().with("heads", 1).with("batch", 2).with("total_q", 40);
    let honest = [0.0, 7.0, 40.0];
    for wrong in [[0.0, 7.0, 4000.0], [-9.0, 7.0, most], [least, most, 3.0], [most, least, least]] {
        for [of_q, of_k] in [[honest, wrong], [wrong, honest]] {
            let [q, k, v, o] = ["q", "k", "v", "o"].map(|name| tokens(name, [1.0; 40]));
            let starts = |name, starts: [f64; 3]| Array(name, I32, starts.into());
            let arrays = [
                q,
                k,
                v,
                starts("cu_seqlens_q", of_q),
                starts("cu_seqlens_k", of_k),
                Array("lse", F32, vec![0.0; 40]),
                o,
            ];
            let got = run(&kernel, &sizes, &arrays).unwrap();
            assert!(got.iter().all(|x| [0.0, 1.0].contains(x)), "{of_q:?} on {of_k:?}");
        }
    }
}

#[test]
fn a_cast_with_any_tie_rounds_to_the_nearest() {
    let graph = crate::host::graph(|kernel| {
        let x = kernel.pointer("x", F32).row(4).load((0, 0), [1, 4]);
        kernel.pointer("y", Bf16).row(4).store((0, 0), x.any_tie());
    });
    // Near 256, bf16 has only the even numbers.
    let arrays = [
        Array("x", F32, vec![256.9, 257.1, -258.9, f64::INFINITY]),
        Array("y", Bf16, vec![0.0; 4]),
    ];
    crate::host::assert_gives(
        &graph,
        &ArgValues::new(),
        &arrays,
        &[256.0, 258.0, -258.0, f64::INFINITY],
    );
}

#[test]
fn a_key_that_dominates_within_the_lag_gives_its_value_unchanged() {
    let kernel = Kernel::generate(small(Gfx942)).unwrap();
    // The second tile's first key leads the first tile's by less than the lag, and all values are alike.
    let keys = (0..33).map(|key| [[0.0, -60.0][usize::from(key > 0)], 1.0][usize::from(key == 32)]);
    let queries = (0..32).map(|query| 3.0 + f64::from(query) / 16.0);
    let arrays = [
        tokens("q", queries),
        tokens("k", keys),
        tokens("v", [2047.0; 33]),
        tokens("o", [0.0; 32]),
    ];
    let sizes =
        ArgValues::new().with("heads", 1).with("seq_q", 32).with("seq_k", 33).with("scale", 1.0);
    let got = run(&kernel, &sizes, &arrays).unwrap();
    assert!(got.iter().step_by(8).all(|&first| first == 2047.0), "{got:?}");
}

#[test]
fn the_largest_weight_is_not_rounded_where_rescaling_is_hidden() {
    let kernel = Kernel::generate(AttentionSpec::new(Gfx942, Bf16, 128)).unwrap();
    let wide = |name, first: Vec<f64>| {
        let rows = first.into_iter().flat_map(|first| [first].into_iter().chain([0.0; 127]));
        Array(name, Bf16, rows.collect())
    };
    // Only the first key of each tile counts, and only the higher of those has a value.
    let by_key = |first, between, last| [vec![first], vec![between; 63], vec![last]].concat();
    let scores: Vec<_> = (0..64).map(|query| 1.0 + f64::from(query) / 64.0).collect();
    let arrays = [
        wide("q", scores.clone()),
        wide("k", by_key(0.0, -64.0, 1.0)),
        wide("v", by_key(0.0, 0.0, 1.0)),
        wide("o", vec![0.0; 64]),
    ];
    let sizes = ArgValues::new().with("heads", 1).with("seq_q", 64).with("seq_k", 65);
    let got = run(&kernel, &sizes.with("scale", 1.0), &arrays).unwrap();
    let want = scores.iter().map(|score| Bf16.format(Gfx942).round(1.0 / (1.0 + (-score).exp())));
    assert_eq!(got.into_iter().step_by(128).collect::<Vec<_>>(), want.collect::<Vec<_>>());
}

#[test]
fn every_key_may_be_the_same_token() {
    let kernel = Kernel::generate(small(Gfx942)).unwrap();
    let values = (0..70).map(f64::from);
    let arrays = [tokens("q", [1.0]), tokens("k", [3.0]), tokens("v", values), tokens("o", [0.0])];
    let sizes = ArgValues::new().with("heads", 1).with("seq_q", 1).with("seq_k", 70);
    assert_eq!(run(&kernel, &sizes.with("k_token_stride", 0), &arrays).unwrap()[0], 34.5);
}

#[test]
fn every_query_may_be_the_same_token_and_outputs_may_lie_far_apart() {
    const FAR: usize = (1 << 24) + 8;
    let kernel = Kernel::generate(small(Gfx942)).unwrap();
    let mut gpu = wavesmith::Simulator::new();
    let half = |value: f64| (F16.format(Gfx942).encode(value) as u16).to_le_bytes();
    let mut values = ArgValues::new().with("heads", 1).with("seq_q", 2).with("seq_k", 1);
    for (name, value) in [("q", 1.0), ("k", 3.0), ("v", 5.0)] {
        values = values.with_pointer(name, gpu.upload(&half(value).repeat(8)).unwrap());
    }
    let o = gpu.upload(&vec![0; 2 * (FAR + 8)]).unwrap();
    let strides = values.with("q_token_stride", 0).with("o_token_stride", FAR as i32);
    gpu.launch(&kernel, &strides.with_pointer("o", o)).unwrap();
    for row in [0, FAR as u64] {
        assert_eq!(gpu.download(o + 2 * row, 16).unwrap(), half(5.0).repeat(8));
    }
}

/// A kernel that has run out of registers is generated again, and is marked as frugal.
#[test]
fn default_tiles_fit_at_the_first_attempt() {
    for head_dim in [64, 80, 128] {
        let spec = wavesmith::Spec::from(AttentionSpec::new(Processor::Gfx1201, F16, head_dim));
        let listings = spec.listings().unwrap();
        let scheduled = listings.iter().find(|listing| listing.stage == "schedule").unwrap();
        assert!(!scheduled.text.contains(", frugal"), "head {head_dim}");
    }
}
