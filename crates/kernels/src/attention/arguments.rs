//! Attention's arguments, and the part of them that one workgroup works on.

use codegen::graph::{Axis, Builder, Pointer, Tensor, Value};
use gpu_arch::DataType;

use super::tiling::Tiling;
use crate::AttentionSpec;

/// Each round of the search among packed sequences tries two to this power of them.
const PROBE_BITS: u32 = 8;
/// The most packed sequences: those that three rounds tell apart.
pub(super) const MAX_SEQUENCES: u32 = 1 << (3 * PROBE_BITS);

/// The most elements that a tile of K, V or O spans on the quick path.
const MAX_TILE_SPAN: u32 = 1 << 29;

/// One head of one sequence, and the tile of its queries that a workgroup takes.
pub(super) struct Share<'g> {
    pub(super) q: Tensor<'g>,
    pub(super) k: Matrix<'g>,
    pub(super) v: Matrix<'g>,
    pub(super) o: Matrix<'g>,
    /// A column.
    pub(super) lse: Option<Tensor<'g>>,
    pub(super) sink: Option<Pointer<'g>>,
    pub(super) scale: Value<'g>,
    pub(super) seq_q: Value<'g>,
    pub(super) seq_k: Value<'g>,
    /// The tile's first query. Among packed sequences, a workgroup may be left without any.
    pub(super) first: Value<'g>,
    /// Its first column of V and O.
    pub(super) column: Value<'g>,
}

/// A row for each token.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'g> {
    start: Pointer<'g>,
    width: u32,
    stride: Value<'g>,
}

impl<'g> Matrix<'g> {
    /// Its first `count` rows.
    pub(super) fn rows(self, count: Value<'g>) -> Tensor<'g> {
        self.start.row_major(count, self.width, self.stride)
    }

    /// Its rows from `row` on.
    pub(super) fn after(self, row: Value<'g>) -> Self {
        Self { start: self.start.offset(row.cast(DataType::I64) * self.stride), ..self }
    }

    /// This with a stride for which a tile of `rows` plainly fits a buffer, which spares the generator
    /// all code for other cases, and whether that is its real stride.
    pub(super) fn regular(self, rows: u32) -> (Self, Value<'g>) {
        let stride = self.stride.max(self.width).min(MAX_TILE_SPAN / rows);
        (Self { stride, ..self }, stride.eq(self.stride))
    }
}

/// The queries or the keys of one head of one sequence.
#[derive(Clone, Copy)]
struct Side<'g> {
    /// The sizes of their tensors. Packed sequences share their `tokens`.
    heads: Value<'g>,
    tokens: Value<'g>,
    /// Where they are in those.
    sequence: Value<'g>,
    head: Value<'g>,
    start: Value<'g>,
    length: Value<'g>,
}

impl AttentionSpec {
    /// Declares the arguments, and a grid with a workgroup for each tile of the output.
    pub(super) fn share<'g>(&self, kernel: &'g Builder, tiling: Tiling) -> Share<'g> {
        let Tiling { queries, width, parts, .. } = tiling;
        let [q, k, v, o] = ["q", "k", "v", "o"].map(|name| kernel.pointer(name, self.data_type));
        let batch = kernel.size("batch").default_to(1);
        let heads = kernel.size("heads");
        let kv_heads = kernel.size("kv_heads").default_to(heads);
        let tokens_q = kernel.size(if self.varlen { "total_q" } else { "seq_q" });
        let tokens_k =
            kernel.size(if self.varlen { "total_k" } else { "seq_k" }).default_to(tokens_q);
        let scale = kernel.scalar("scale", DataType::F32);
        let scale = scale.default_to(f64::from(self.head_dim).sqrt().recip());
        let group = heads / kv_heads;
        kernel.assert((group * kv_heads).eq(heads), "heads must be a multiple of kv_heads");

        let tiles =
            if self.varlen { tokens_q / queries + batch } else { tokens_q.div_ceil(queries) };
        let all_heads = if self.varlen { heads } else { heads * batch };
        let [workgroup, part, _] = kernel.grid(tiles * all_heads, parts, 1);
        let (head, tile) = (workgroup / tiles, workgroup % tiles);
        let (zero, sequence, head) = (kernel.constant(0), head / heads, head % heads);
        let whole = |heads, head, tokens| Side {
            heads,
            tokens,
            sequence,
            head,
            start: zero,
            length: tokens,
        };
        let (mut of_q, mut of_k) =
            (whole(heads, head, tokens_q), whole(kv_heads, head / group, tokens_k));
        let mut own_tile = tile;
        if self.varlen {
            kernel.assert(batch.le(MAX_SEQUENCES), "batch must be at most 2^24");
            let [starts_q, starts_k] = ["cu_seqlens_q", "cu_seqlens_k"]
                .map(|name| kernel.pointer(name, DataType::I32).row(batch + 1));
            let sequence = find_sequence(kernel, starts_q, batch, tile, queries);
            (of_q, of_k) = (of_q.packed(starts_q, sequence), of_k.packed(starts_k, sequence));
            own_tile = tile - sequence - of_q.start / queries;
        }
        // Under a causal mask the last queries have the most work, so they start first.
        let own_tiles = of_q.length.div_ceil(queries);
        let mut first = (own_tiles - 1 - own_tile) * queries;
        if self.varlen {
            first = (own_tile.ge(0) & own_tile.lt(own_tiles)).select(first, of_q.length);
        }

        let matrix =
            |name, pointer, side: Side<'g>, width| self.matrix(kernel, name, pointer, side, width);
        let (q, k) = (matrix("q", q, of_q, self.head_dim), matrix("k", k, of_k, self.head_dim));
        let (v, o) =
            (matrix("v", v, of_k, self.value_dim()), matrix("o", o, of_q, self.value_dim()));
        kernel.assert(o.stride.ge(o.width), "o_token_stride must be at least the head size of V");
        let lse = self.lse.then(|| {
            let start = (workgroup / tiles).cast(DataType::I64) * tokens_q + of_q.start;
            kernel
                .pointer("lse", DataType::F32)
                .offset(start)
                .column(of_q.length)
                .only_if(part.eq(0))
        });
        Share {
            q: q.rows(of_q.length),
            k,
            v,
            o,
            lse,
            sink: self.sinks.then(|| kernel.pointer("sinks", DataType::F32).offset(head)),
            scale,
            seq_q: of_q.length,
            seq_k: of_k.length,
            first: first.max(0),
            column: part * width,
        }
    }

    /// Declares the strides of the tensor `name`, and gives the part of it that `side` says.
    fn matrix<'g>(
        &self,
        kernel: &'g Builder,
        name: &str,
        pointer: Pointer<'g>,
        side: Side<'g>,
        width: u32,
    ) -> Matrix<'g> {
        let wide = |value: Value<'g>| value.cast(DataType::I64);
        let far = |axis| kernel.scalar(&format!("{name}_{axis}_stride"), DataType::I64);
        let stride = kernel.size(&format!("{name}_token_stride"));
        let start = if self.varlen {
            let stride = stride.default_to(side.heads * width);
            wide(side.start) * stride + far("head").default_to(width) * side.head
        } else {
            let all_tokens = wide(stride.default_to(width)) * side.tokens;
            let head = far("head").default_to(all_tokens);
            let batch = far("batch").default_to(all_tokens.max(head * side.heads));
            batch * side.sequence + head * side.head
        };
        Matrix { start: pointer.offset(start), width, stride }
    }
}

impl<'g> Side<'g> {
    /// The tokens of `sequence`, cut to those that the tensors have whatever its `starts` say.
    fn packed(self, starts: Tensor<'g>, sequence: Value<'g>) -> Self {
        let [start, end] = [sequence, sequence + 1]
            .map(|index| starts.load((0, index), [1, 1]).max(0).min(self.tokens));
        Self { start, length: (end - start).max(0), ..self }
    }
}

/// The packed sequence that has `tile`.
///
/// Sequence `i` has the tiles from `starts[i] / queries + i` on, which leaves each enough for its
/// length. With starts of 0, 5, 305 and 382 and 256 queries, the first tiles are 0, 1 and 3.
fn find_sequence<'g>(
    kernel: &'g Builder,
    starts: Tensor<'g>,
    batch: Value<'g>,
    tile: Value<'g>,
    queries: u32,
) -> Value<'g> {
    let exceeds = |rounds: u32| batch.gt(1 << (rounds * PROBE_BITS)).cast(DataType::I32);
    let last_round = exceeds(1) + exceeds(2);
    let [found] = kernel.range(0, last_round + 1).fold([kernel.constant(0)], |round, [found]| {
        let spacing = 1 << ((last_round - round) * PROBE_BITS);
        let probes = kernel.indices(Axis::Columns, 1 << PROBE_BITS) * spacing + found;
        let first_tiles = starts.load((0, probes), [1, 1 << PROBE_BITS]).max(0) / queries + probes;
        let reached = (probes.lt(batch) & first_tiles.le(tile)).cast(DataType::I32);
        [found + (reached.sum_along(Axis::Columns) - 1).max(0) * spacing]
    });
    found
}
