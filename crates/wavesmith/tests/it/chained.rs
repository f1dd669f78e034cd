//! Loops in which one product feeds another, and tensors that one iteration switches off.

use wavesmith::{
    DataType::{F16, F32},
    Processor::{self, Gfx90a, Gfx942, Gfx950, Gfx1201},
    codegen::Mapping,
    graph::{Arguments, Axis, Builder, Graph, Value},
};

use crate::{host::graph, streaming::verified};

const PROCESSORS: [Processor; 4] = [Gfx942, Gfx950, Gfx90a, Gfx1201];
const QUERIES: u32 = 64;
const SIDE: u32 = 32;
/// Enough for the products to outlast the arithmetic.
const HEAD: u32 = 128;

#[derive(Clone, Copy)]
struct Chain {
    /// The strides are constants, so that no tile needs guards.
    is_dense: bool,
    /// V has a line for each column, so that its tiles move along their lines.
    is_turned: bool,
    /// Each iteration adds one to the totals, which an idle one must not.
    counts: bool,
}

impl Chain {
    /// Tiles `first..last` of `keys` keys. Both halves of the skewed loop carry a result.
    fn graph(self) -> Graph {
        graph(|kernel| {
            let ([keys, first, last], head) = (sizes(kernel), kernel.constant(HEAD));
            let stride = if self.is_dense { head } else { kernel.size("stride") };
            let [q, k, v] = ["q", "k", "v"].map(|name| kernel.pointer(name, F16));
            let q = q.row_major(QUERIES, HEAD, HEAD).load((0, 0), [QUERIES, HEAD]);
            let v = match self.is_turned {
                true => v.column_major(keys, HEAD, keys),
                false => v.row_major(keys, HEAD, stride),
            };
            let zeros = |width| kernel.zeros([QUERIES, width], F32);
            let start = [zeros(1) - 100.0, zeros(1), zeros(HEAD)];
            let state = kernel.range(first, last).fold(start, |tile, [highest, total, sums]| {
                let k = k.column_major(HEAD, keys, stride).load((0, tile * SIDE), [HEAD, SIDE]);
                // Zeros would raise the maximum.
                let scores = -q.matmul(k).abs();
                let highest = scores.fmax_along(Axis::Columns).fmax(highest);
                let weights = (scores - highest).exp2();
                let total = total + weights.sum_along(Axis::Columns);
                let v = v.load((tile * SIDE, 0), [SIDE, HEAD]);
                let total = if self.counts { total + 1.0 } else { total };
                [highest, total, sums.add_product(weights.cast(F16), v)]
            });
            for (name, value) in ["highest", "total", "sums"].into_iter().zip(state) {
                let [_, width] = value.shape();
                kernel.pointer(name, F32).row_major(QUERIES, width, width).store((0, 0), value);
            }
        })
    }
}

fn sizes(kernel: &Builder) -> [Value<'_>; 3] {
    [kernel.size("keys"), kernel.size("first"), kernel.size("last").min(1000)]
}

/// The tensors end before, within and after the last tile, and the loop runs up to three times.
fn launches(stride: Option<usize>, outputs: &[(&str, u32)]) -> Vec<Arguments> {
    let launch = |[keys, first, last]: [usize; 3]| {
        let sizes = [("keys", keys), ("first", first), ("last", last)].into_iter();
        let all = sizes
            .chain(stride.map(|stride| ("stride", stride)))
            .fold(Arguments::new(), |all, (name, size)| all.with(name, size as i32));
        let length = keys * stride.unwrap_or(0).max(HEAD as usize);
        let outputs = outputs.iter().map(|&(name, width)| (name, (QUERIES * width) as usize));
        let buffers = [("k", length), ("v", length)].into_iter().chain(outputs);
        buffers.fold(all, |all, (name, length)| all.with_random(name, length))
    };
    [[32, 0, 1], [96, 0, 3], [77, 0, 3], [160, 1, 3], [40, 0, 3], [64, 2, 2]].map(launch).into()
}

#[test]
fn a_skewed_loop_takes_its_half_iterations_only_where_that_changes_nothing() {
    let buffers = [("q", HEAD), ("highest", 1), ("total", 1), ("sums", HEAD)];
    let cases =
        [(true, false, false), (false, false, false), (true, true, false), (true, false, true)];
    for (index, (is_dense, is_turned, counts)) in cases.into_iter().enumerate() {
        let graph = Chain { is_dense, is_turned, counts }.graph();
        for (processor, stride) in [(PROCESSORS[index], 136), (PROCESSORS[1 - index % 2], 8)] {
            let launches = launches((!is_dense).then_some(stride), &buffers);
            let plan =
                verified(&graph, processor, Mapping::new(4).with_wave_grid([4, 1]), &launches);
            assert!(plan.contains("skipping last"), "{plan}");
            assert_eq!(plan.contains("skipping first"), !counts, "{plan}");
        }
    }
}

/// Where the other factor is located afresh for each tile, the loop may stop and start again.
#[test]
fn a_tensor_that_one_iteration_switches_off_gives_zeros_there() {
    for (index, processor) in PROCESSORS.into_iter().enumerate() {
        for is_steady in [true, false] {
            let graph = graph(|kernel| {
                let [keys, first, last] = sizes(kernel);
                let [k, v] = ["k", "v"].map(|name| kernel.pointer(name, F16));
                let start = [kernel.zeros([SIDE; 2], F32)];
                let [sums] = kernel.range(first, last).fold(start, |tile, [sums]| {
                    let is_on = if index % 2 == 0 { first.lt(tile) } else { tile.lt(last - 1) };
                    let v = v.row_major(keys, SIDE, SIDE).only_if(is_on);
                    let other = if is_steady { tile } else { tile * 2 % 3 - 1 };
                    let k = k.column_major(SIDE, keys, SIDE).load((0, other * SIDE), [SIDE; 2]);
                    [sums.add_product(k, v.load((tile * SIDE, 0), [SIDE; 2]))]
                });
                kernel.pointer("sums", F32).row_major(SIDE, SIDE, SIDE).store((0, 0), sums);
            });
            let plan =
                verified(&graph, processor, Mapping::new(4), &launches(None, &[("sums", 16)]));
            assert_eq!(plan.contains("skipping"), is_steady, "{plan}");
        }
    }
}
