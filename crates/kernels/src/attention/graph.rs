//! Attention as a kernel graph: each workgroup takes a tile of queries along all the keys that they
//! see, with an online softmax.
//!
//! That is the quick, lagging kind. It fails on scores in the millions, on a negative scale, on NaN
//! or infinity in a masked value, on keys or values that overlap, and on tokens that lie megabytes apart.
//! A workgroup that finds it may have met those does its work again.

use codegen::{
    Mapping,
    graph::{Axis, Builder, Tensor, Value},
};

use super::{arguments::Share, tiling::Tiling};
use crate::{
    AttentionSpec, Error,
    scoring::{Attended, LaggingSoftmax, OnlineSoftmax, Visible, any, is_finite},
    spec::LaidOut,
};

impl AttentionSpec {
    /// The graph, with a tile that is left open halved `halvings` times.
    pub(crate) fn lay_out(&self, halvings: u32) -> Result<LaidOut, Error> {
        self.validate()?;
        let tiling @ Tiling { waves, queries, keys, instruction, .. } = self.tiling(halvings);
        let kernel = Builder::new(self.name.as_deref().unwrap_or("attention"));
        self.describe(&kernel, tiling);
        // A wave with whole rows of scores needs no other to find their maxima.
        let mapping = Mapping::new(waves).with_wave_grid([waves, 1]).with_instruction(instruction);
        LaidOut::new(self.clone().with_tile([queries, keys]).with_waves(waves), kernel, mapping)
    }

    fn describe<'g>(&self, kernel: &'g Builder, tiling: Tiling) {
        let (share, scoring) = (self.share(kernel, tiling), self.scoring());
        let Share { seq_q, seq_k, first, column, .. } = share;
        let Tiling { queries, keys, depth, width, .. } = tiling;
        let visible = |row| scoring.visible((seq_q - first - 1 - row).max(0), seq_k);
        let [top, bottom] = [0, queries - 1].map(|row| visible(kernel.constant(row)));
        let attend = || {
            let walk = Walk {
                kernel,
                q: share.q.load((first, 0), [queries, depth]),
                k: share.k.rows(bottom.end).transpose(),
                v: share.v.rows(bottom.end),
                some: Visible { start: top.start, end: bottom.end },
                all: Visible { start: bottom.start, end: top.end },
                each: visible(kernel.indices(Axis::Rows, queries)),
            };
            let exact = OnlineSoftmax::new(kernel, scoring, share.scale, self.data_type);
            let lagging = LaggingSoftmax::new(exact, self.target.processor(), tiling.rescaling);
            let sink = share.sink.map(|sink| sink.read());
            let store = |o: Tensor<'g>, attended: Attended<'g>, column| {
                let attended = sink.map_or(attended, |sink| attended.with_sink(sink));
                o.store((0, column), attended.output());
                share.lse.into_iter().for_each(|lse| lse.store((first, 0), attended.lse));
            };
            let [(k, is_k_regular), (v, is_v_regular)] =
                [share.k, share.v].map(|it| it.regular(keys));
            let (o, left) = (share.o.after(first), seq_q - first);
            let (near, is_o_regular) = o.regular(queries);
            let is_regular = is_k_regular & is_v_regular;
            let rows = is_regular.select(bottom.end, 0);
            let regular = Walk { k: k.rows(rows).transpose(), v: v.rows(rows), ..walk };
            let state @ [.., sums] = regular.quickly(lagging, column, [keys, width]);
            store(near.rows(is_o_regular.select(left, 0)), lagging.finish(state), column);

            let mut is_sound = lagging.is_sound(state) | walk.each.end.le(walk.each.start);
            // A mask hides a value by a weight of zero, which does not hide NaN or infinity.
            if scoring.is_masked() {
                is_sound = is_sound & is_finite(sums.sum_along(Axis::Columns));
            }
            // This seldom runs, so it takes the smallest tiles, which make the shortest code.
            kernel.when(any(!is_sound) | !(is_regular & is_o_regular), || {
                let least @ [_, strip] = tiling.least_tile();
                kernel.range(0, width / strip).unpipelined().for_each(|index| {
                    let column = column + index * strip;
                    let attended = walk.carefully(exact, column, least, scoring.is_masked());
                    store(o.rows(left), attended, column)
                })
            });
        };
        if self.varlen { kernel.when(first.lt(seq_q), attend) } else { attend() }
    }
}

/// A tile of queries, and the keys that they see.
#[derive(Clone, Copy)]
struct Walk<'g> {
    kernel: &'g Builder,
    q: Value<'g>,
    /// A column for each key.
    k: Tensor<'g>,
    v: Tensor<'g>,
    /// The keys that some of the queries see, that all do, and that each does.
    some: Visible<'g>,
    all: Visible<'g>,
    each: Visible<'g>,
}

impl<'g> Walk<'g> {
    /// The online softmax, over tiles of values of this `shape` from `column` on.
    fn quickly(
        &self,
        softmax: LaggingSoftmax<'g>,
        column: Value<'g>,
        shape @ [keys, width]: [u32; 2],
    ) -> [Value<'g>; 4] {
        let ([queries, _], Self { kernel, some, all, .. }) = (self.q.shape(), *self);
        // A loop that is sure to run starts sooner.
        let tiles = (some.end - some.start).div_ceil(keys).max(1);
        kernel.range(0, tiles).fold(softmax.start(queries, width), |index, state| {
            let key = some.start + index * keys;
            let scores = softmax.scores(self.products(key, keys));
            let is_cut = key.max(0).lt(all.start) | key.gt(all.end - keys);
            let scores =
                is_cut.select(self.seen(key, keys).select(scores, f32::NEG_INFINITY), scores);
            softmax.step(state, scores, self.v.load((key, column), shape))
        })
    }

    /// The same for scores of any size. If it `hides`, a value that is not finite makes NaN only for
    /// the queries that see it.
    fn carefully(
        &self,
        softmax: OnlineSoftmax<'g>,
        column: Value<'g>,
        shape @ [keys, width]: [u32; 2],
        hides: bool,
    ) -> Attended<'g> {
        let ([queries, _], Self { kernel, some, .. }) = (self.q.shape(), *self);
        let tiles = kernel.range(0, (some.end - some.start).div_ceil(keys)).unpipelined();
        softmax.finish(tiles.fold(softmax.start(queries, width), |index, state| {
            let key = some.start + index * keys;
            let scores = softmax.scores(self.products(key, keys));
            let seen = self.seen(key, keys);
            softmax.step(state, seen.select(scores, f32::NEG_INFINITY), |sums, weights| {
                let values = self.v.load((key, column), shape);
                let Some(ty) = values.data_type().filter(|_| hides) else {
                    return sums.add_product(weights, values);
                };
                let sums =
                    sums.add_product(weights, is_finite(values).select(values, 0.0).cast(ty));
                // This has the layout of the weights.
                let ones = seen.select(1.0, weights * 0.0).cast(ty);
                sums + ones.matmul((!is_finite(values)).cast(ty)).gt(0).select(f32::NAN, 0.0)
            })
        }))
    }

    /// The products of the queries with the `keys` from `key` on.
    fn products(&self, key: Value<'g>, keys: u32) -> Value<'g> {
        self.q.matmul(self.k.load((0, key), [self.q.shape()[1], keys]))
    }

    /// Whether each query sees each of the `keys` from `key` on.
    fn seen(&self, key: Value<'g>, keys: u32) -> Value<'g> {
        self.each.contains(key, self.kernel.indices(Axis::Columns, keys))
    }
}
