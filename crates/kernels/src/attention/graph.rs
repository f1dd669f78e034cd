//! Attention as a kernel graph: each workgroup takes a tile of queries along all the keys that they
//! see, rescaling its sums whenever a larger score turns up.

use std::f64::consts::LOG2_E;

use codegen::{
    Mapping,
    graph::{Axis, Builder, Pointer, Value},
};
use gpu_arch::DataType;

use crate::{AttentionSpec, Error, spec::LaidOut};

/// The keys in a tile, where the spec leaves that open and registers allow.
const KEYS: u32 = 64;

/// The base-2 logarithm of the largest weight.
///
/// Weights are rounded to the inputs' type. Beside one dominant key, thousands of others can each
/// be below f16's least normal number, 2⁻¹⁴, and still make up much of the output; some matrix units
/// read those as zero. So f16 weights use the top of its range, and dividing by their total undoes that.
fn largest_weight_exponent(data_type: DataType) -> i32 {
    if data_type == DataType::F16 { 15 } else { 0 }
}

impl AttentionSpec {
    /// The graph, with a tile that is left open halved `halvings` times.
    pub(crate) fn lay_out(&self, halvings: u32) -> Result<LaidOut, Error> {
        self.validate()?;
        let processor = self.target.processor();
        // A wave takes a query for every two lanes, and 256 registers.
        let limits = processor.limits();
        let per_wave = limits.wave_size / 2;
        let most_waves = limits.simds * (limits.vgprs_per_simd / 256).min(2);
        let tile = self.tile.map(|tile| tile.0);
        let sharing = |[queries, _]: [u32; 2]| {
            (1..=most_waves).rfind(|waves| queries % (waves * per_wave) == 0)
        };
        let waves =
            self.waves.unwrap_or(tile.map_or(most_waves, |tile| sharing(tile).unwrap_or(1)));
        let tile @ [queries, keys] = tile.unwrap_or([waves * per_wave, KEYS >> halvings]);
        let kernel = Builder::new(self.name.as_deref().unwrap_or("attention"));
        self.describe(&kernel, tile);

        // The longest instruction leaves the most room for the softmax beside it.
        let fitting = processor.matrix_instructions().filter(|each| {
            (each.blocks, each.m) == (1, each.n)
                && each.accepts(self.data_type, self.data_type)
                && queries % (waves * each.m) == 0
                && keys % each.m.max(each.k) == 0
        });
        let instruction = fitting.map(|each| [each.m, each.n, each.k]).max();
        // A wave with whole rows of scores needs no other to find their maxima.
        let mapping = Mapping::new(waves).with_wave_grid([waves, 1]).with_instruction(instruction);
        LaidOut::new(self.clone().with_tile(tile).with_waves(waves), kernel, mapping)
    }

    fn describe<'g>(&self, kernel: &'g Builder, [queries, keys]: [u32; 2]) {
        let Self { data_type, head_dim, causal, .. } = *self;
        let [q, k, v, o] = ["q", "k", "v", "o"].map(|name| kernel.pointer(name, data_type));
        let batch = kernel.size("batch").default_to(1);
        let heads = kernel.size("heads");
        let kv_heads = kernel.size("kv_heads").default_to(heads);
        let seq_q = kernel.size("seq_q");
        let seq_k = kernel.size("seq_k").default_to(seq_q);
        let scale = kernel.scalar("scale", DataType::F32);
        let scale = scale.default_to(f64::from(head_dim).sqrt().recip());
        let group = heads / kv_heads;
        kernel.assert((group * kv_heads).eq(heads), "heads must be a multiple of kv_heads");

        // Under a causal mask the last queries have the most work, so they start first.
        let tiles = seq_q.div_ceil(queries);
        let [workgroup, ..] = kernel.grid(tiles * heads * batch, 1, 1);
        let (head, first) = (workgroup / tiles, ((tiles - 1 - workgroup % tiles) * queries).max(0));
        let matrix = |pointer: Pointer<'g>, head: Value<'g>, seq: Value<'g>| {
            let start = head.cast(DataType::I64) * seq * head_dim;
            pointer.offset(start).row_major(seq, head_dim, head_dim)
        };
        let [q, o] = [q, o].map(|pointer| matrix(pointer, head, seq_q));
        let [k, v] = [k, v].map(|pointer| matrix(pointer, head / group, seq_k));

        // The largest score must stay the largest when scaled, so Q takes the scale's sign. The
        // rest is kept above zero, which would make NaN of masked scores.
        let q = q.load((first, 0), [queries, head_dim]);
        let q = (q * scale.lt(0).select(-1.0, 1.0)).cast(data_type);
        let factor = (scale.abs() * LOG2_E).max(f32::MIN_POSITIVE);
        // The online softmax. A score that is NaN needs no help from the maximum to reach the output.
        let step = |index: Value<'g>, state: [Value<'g>; 3], visible: Option<Value<'g>>| {
            let [highest, total, output] = state;
            let mut scores = q.matmul(k.transpose().load((0, index * keys), [head_dim, keys]));
            if let Some(visible) = visible {
                let seen = kernel.indices(Axis::Columns, keys).lt(visible - index * keys);
                scores = seen.select(scores, f32::NEG_INFINITY);
            }
            let next = scores.fmax_along(Axis::Columns).fmax(highest);
            let [exponents, decay] = [scores, highest].map(|old| (old - next) * factor);
            let exponents = match largest_weight_exponent(data_type) {
                0 => exponents,
                largest => exponents + largest,
            };
            let (weights, decay) = (exponents.exp2(), decay.exp2());
            let total = total * decay + weights.sum_along(Axis::Columns);
            let values = v.load((index * keys, 0), [keys, head_dim]);
            [next, total, (output * decay).add_product(weights.cast(data_type), values)]
        };

        // How many keys the query in a row of the tile sees.
        let visible = |row: Value<'g>| {
            if causal { (seq_k - (seq_q - first - 1 - row).max(0)).max(0) } else { seq_k }
        };
        let unmasked = visible(kernel.constant(0)) / keys;
        let end = visible(kernel.constant(queries - 1)).div_ceil(keys);
        let each_row = Some(visible(kernel.indices(Axis::Rows, queries)));

        let [total, output] =
            [1, head_dim].map(|width| kernel.zeros([queries, width], DataType::F32));
        let state = [kernel.zeros([queries, 1], DataType::F32) + f32::MIN, total, output];
        let state = kernel.range(0, unmasked).fold(state, |index, state| step(index, state, None));
        let masked = kernel.range(unmasked, end).unpipelined();
        let [_, total, output] = masked.fold(state, |index, state| step(index, state, each_row));
        // The largest weight is at least 1, so a smaller total means that the query saw no key.
        o.store((first, 0), output / total.fmax(1));
    }
}
