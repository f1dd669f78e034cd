//! A and B with their scales, and the loop that multiplies a tile of each.
//!
//! A scale that all of K shares multiplies the finished sums. For any other, see [`Scaling`].
//!
//! A gated A has two *halves*, the gate's rows and then the up projection's. Each starts a new block
//! wherever rows come in blocks.

use codegen::graph::{Axis, Builder, Pointer, Tensor, Value};
use gpu_arch::DataType::{self, Bf16, F16, F32, I32, I64};

use super::scales::{ScaleGrid, ScaleOrder};
use crate::{GemmSpec, Scales};

/// The most rows of each half of a gated A, and the longest row of a pre-shuffled one. Indices into
/// them must fit an i32.
const MAX_GATED_ROWS: u32 = (1 << 30) - (1 << 11);
const MAX_SHUFFLED_LENGTH: u32 = 1 << 26;
/// Each product of a K step that scales its sums has loads of its own, and those take registers.
const MAX_SCALED_PRODUCTS: u32 = 2;

/// A matrix of each product in the batch.
#[derive(Clone, Copy)]
pub(crate) struct Batched<'g> {
    pub(crate) pointer: Pointer<'g>,
    pub(crate) leading: Value<'g>,
    pub(crate) stride: Value<'g>,
}

/// The argument `name`, which parts lines of `length` elements. It defaults to dense packing.
pub(crate) fn leading_dimension<'g>(
    kernel: &'g Builder,
    name: &str,
    length: Value<'g>,
) -> Value<'g> {
    let leading = kernel.size(name).default_to(length);
    let message = format!("{name} must be at least the length of a column as it is stored");
    kernel.assert(leading.ge(length), &message);
    leading
}

impl<'g> Batched<'g> {
    /// Declares the stride of the pointer called `name`, if it `is_batched`.
    pub(crate) fn new(
        kernel: &'g Builder,
        (name, pointer): (&str, Pointer<'g>),
        [leading, lines]: [Value<'g>; 2],
        is_batched: bool,
    ) -> Self {
        let stride = match is_batched {
            true => {
                kernel.scalar(&format!("stride_{name}"), I64).default_to(leading.cast(I64) * lines)
            }
            false => kernel.zeros([1, 1], I64),
        };
        Self { pointer, leading, stride }
    }

    pub(crate) fn of(self, batch: Value<'g>) -> Pointer<'g> {
        self.pointer.offset(batch * self.stride)
    }
}

/// Part of one tile's sums.
pub(crate) struct Work<'g> {
    pub(crate) batch: Value<'g>,
    /// The tile's first row, and its first column or a row with the index of each.
    pub(crate) origin: [Value<'g>; 2],
    /// Those columns again, for B's scales. Indices are best loaded for each reader, in its layout.
    pub(crate) scaled_columns: Value<'g>,
    /// The first K step, and the one after the last.
    pub(crate) steps: [Value<'g>; 2],
}

/// What the scales of a K step multiply.
#[derive(Clone, Copy, PartialEq)]
enum Scaling {
    Nothing,
    /// The matrix instruction takes them.
    Products,
    /// The weights, which are then rounded to B's type.
    Weights,
    /// The sums of each block of K, as they are added to the total.
    Sums,
}

/// What one product of a K step takes of A or B.
#[derive(Clone, Copy)]
struct Slice<'a, 'g> {
    work: &'a Work<'g>,
    side: usize,
    half: u32,
    step: Value<'g>,
    /// Where in the step it starts, and how long it is.
    offset: u32,
    depth: u32,
}

/// A and B are indexed by side, and seen as M or N rows by K columns.
pub(crate) struct Operands<'g> {
    kernel: &'g Builder,
    spec: &'g GemmSpec,
    /// Its M is that of each half.
    tile: [u32; 3],
    sizes: [Value<'g>; 3],
    inputs: [Batched<'g>; 2],
    scales: [Option<Batched<'g>>; 2],
    zero_points: Option<Batched<'g>>,
}

impl GemmSpec {
    /// The products of a tile: those of the gate and the up projection, or just one.
    pub fn halves(&self) -> u32 {
        1 + u32::from(self.gated)
    }

    fn scaling(&self, [_, columns, depth]: [u32; 3]) -> Scaling {
        let (Some(group), Some(grid)) = (self.scales.depth(), self.scale_grid(0)) else {
            return Scaling::Nothing;
        };
        // A few tokens have fewer sums than a group has weights. Two f16 are scaled at once, though.
        let at_once = 1 + u32::from(grid.ty == F16);
        let has_few_sums = 2 * at_once * columns <= depth.min(group);
        let products = depth.div_ceil(group) * self.halves();
        match (self.has_quantised_weights(), self.scales.is_mx()) {
            (false, true) => Scaling::Products,
            (false, false) => Scaling::Sums,
            (true, false) if has_few_sums && products <= MAX_SCALED_PRODUCTS => Scaling::Sums,
            (true, _) => Scaling::Weights,
        }
    }

    /// Whether a kernel with this tile multiplies the sums of each group of K by its scales, in the
    /// K loop.
    pub fn scales_sums(&self, tile: [u32; 3]) -> bool {
        self.scaling(tile) == Scaling::Sums
    }

    /// The rows of a side that has `rows` in each half, counted in blocks of `height`.
    fn row_blocks<'g>(&self, side: usize, rows: Value<'g>, height: u32) -> Value<'g> {
        rows.div_ceil(height) * [self.halves(), 1][side]
    }
}

impl<'g> Operands<'g> {
    /// With `experts`, all products of the batch share B, and each has its own scale for all of A.
    pub(crate) fn declare(
        kernel: &'g Builder,
        spec: &'g GemmSpec,
        tile: [u32; 3],
        sizes: [Value<'g>; 3],
        experts: bool,
    ) -> Self {
        let ([m, _, k], is_batched) = (sizes, [true, !experts]);
        if spec.gated {
            let message = format!("a gated product has at most {MAX_GATED_ROWS} rows");
            kernel.assert(m.le(MAX_GATED_ROWS), &message);
            if let granule @ 2.. = spec.size_granules()[0] {
                let message = format!("m must be a multiple of {granule}, to fill whole bytes");
                kernel.assert((m % granule).eq(0), &message);
            }
        }
        if let Some(longest) = spec.longest_k() {
            let message = format!(
                "sums of i8 products are kept in i32, so k can be at most {longest}; split K"
            );
            kernel.assert(k.le(longest), &message);
        }
        let inputs = [(0, "a", spec.type_a), (1, "b", spec.type_b)].map(|(side, name, ty)| {
            let [height, width] = spec.block_shape(side);
            let rows = spec.row_blocks(side, sizes[side], height) * height;
            let [length, lines] = match spec.layout.k_is_contiguous()[side] {
                true => [k.div_ceil(width) * width, rows],
                false => [rows, k],
            };
            let pointer = kernel.pointer(name, ty);
            let leading = leading_dimension(kernel, &format!("ld{name}"), length);
            Batched::new(kernel, (name, pointer), [leading, lines], is_batched[side])
        });
        if spec.preshuffled {
            let message =
                format!("pre-shuffled weights need lda to be at most {MAX_SHUFFLED_LENGTH}");
            kernel.assert(inputs[0].leading.max(k).le(MAX_SHUFFLED_LENGTH), &message);
        }
        let scales = [(0, "scale_a"), (1, "scale_b")].map(|(side, name)| {
            let Some(ScaleGrid { ty, height, order }) = spec.scale_grid(side) else {
                let stride = kernel.filled([1, 1], I64, f64::from(experts && side == 0));
                let pointer = spec.is_scaled(side).then(|| kernel.pointer(name, F32))?;
                return Some(Batched { pointer, leading: kernel.constant(1), stride });
            };
            let (pointer, rows) =
                (kernel.pointer(name, ty), |height| spec.row_blocks(side, sizes[side], height));
            let extent = match spec.scales.depth() {
                None => [rows(height), kernel.constant(1)],
                Some(depth) => {
                    let [length, lines] = match order {
                        ScaleOrder::RowMajor => [k.div_ceil(depth), rows(height)],
                        ScaleOrder::ColumnMajor => [rows(height), k.div_ceil(depth)],
                        ScaleOrder::Swizzled => {
                            let [height, width] = GemmSpec::SCALE_BLOCKING.shape();
                            [k.div_ceil(depth * width) * (height * width), rows(height)]
                        }
                    };
                    [leading_dimension(kernel, &format!("ld_{name}"), length), lines]
                }
            };
            Some(Batched::new(kernel, (name, pointer), extent, is_batched[side]))
        });
        let zero_points = scales[0].filter(|_| spec.zero_points).map(|scales| Batched {
            pointer: kernel.pointer("zero_points", spec.zero_point_type()),
            ..scales
        });
        Self { kernel, spec, tile, sizes, inputs, scales, zero_points }
    }

    /// Says that what the K loop reads is needed only if `condition` holds.
    pub(crate) fn needed_if(&self, condition: Value<'g>) {
        let scales = self.scales.iter().flatten().filter(|_| self.spec.scales.depth().is_some());
        for input in self.inputs.iter().chain(scales).chain(&self.zero_points) {
            let _ = input.pointer.needed_if(condition);
        }
    }

    /// The rows and columns of each half's sums.
    pub(crate) fn shape(&self) -> [u32; 2] {
        [self.tile[0], self.tile[1]]
    }

    fn scaling(&self) -> Scaling {
        self.spec.scaling(self.tile)
    }

    /// The sums of each half of one tile, over the K steps of `work`.
    pub(crate) fn multiply<const HALVES: usize>(&self, work: &Work<'g>) -> [Value<'g>; HALVES] {
        let ([rows, columns, step_depth], scaling) = (self.tile, self.scaling());
        let group = self.spec.scales.depth().filter(|_| scaling == Scaling::Sums);
        let depth = group.map_or(step_depth, |group| group.min(step_depth));
        let zeros = self.kernel.zeros([rows, columns], self.spec.accumulator());
        self.kernel.range(work.steps[0], work.steps[1]).fold([zeros; HALVES], |step, mut all| {
            for offset in (0..step_depth).step_by(depth as usize) {
                let of_a = |half| Slice { work, side: 0, half: half as u32, step, offset, depth };
                let of_b = Slice { side: 1, ..of_a(0) };
                let weights: [_; HALVES] = std::array::from_fn(|half| self.weights(of_a(half)));
                let takes_scales = matches!(scaling, Scaling::Products | Scaling::Sums);
                let scales = |slice| takes_scales.then(|| self.scales_of(slice)).flatten();
                let scales_a: [_; HALVES] = std::array::from_fn(|half| scales(of_a(half)));
                let (scale_b, b) = (scales(of_b), self.load(of_b));
                for ((sums, a), scale_a) in all.iter_mut().zip(weights).zip(scales_a) {
                    *sums = match (scaling, scale_a, scale_b) {
                        (Scaling::Products, Some(scale_a), Some(scale_b)) => {
                            sums.add_scaled_product((a, scale_a), (b, scale_b))
                        }
                        (_, Some(scale_a), _) => {
                            let scale = scale_b.map_or(scale_a, |scale_b| scale_a * scale_b);
                            *sums + a.matmul(b).cast(F32) * scale
                        }
                        _ => sums.add_product(a, b),
                    };
                }
            }
            all
        })
    }

    /// The finished `sums` of a half in `arithmetic`, times the scales that all of K shares.
    pub(crate) fn rescaled(
        &self,
        work: &Work<'g>,
        half: u32,
        sums: Value<'g>,
        arithmetic: DataType,
    ) -> Value<'g> {
        let slice =
            |side| Slice { work, side, half, step: self.kernel.constant(0), offset: 0, depth: 1 };
        let sides = (0..2).filter(|_| self.spec.scales.depth().is_none());
        let scales = sides.filter_map(|side| self.scales_of(slice(side)));
        scales.fold(sums.cast(arithmetic), |sums, scale| sums * scale.cast(arithmetic))
    }

    /// A tile of A, in the type that is multiplied.
    fn weights(&self, slice: Slice<'_, 'g>) -> Value<'g> {
        let (codes, spec @ &GemmSpec { type_a, type_b, .. }) = (self.load(slice), self.spec);
        if !spec.has_quantised_weights() {
            return codes;
        }
        let along_k = |groups: Value<'g>| match groups.shape()[1] {
            1 => groups,
            count => groups.repeat(Axis::Columns, slice.depth / count),
        };
        let zero = self.zero_points.map(|zero_points| along_k(self.grid_tile(zero_points, slice)));
        let centred = zero.map_or(codes, |zero| codes - zero).cast(F32);
        let is_scaled = self.scaling() == Scaling::Weights;
        let Some(scale) = is_scaled.then(|| self.scales_of(slice)).flatten().map(along_k) else {
            return centred.cast(type_b);
        };
        let weights = match (type_b, spec.scales) {
            // Nothing multiplies pairs of bf16. This form is as exact, and takes one fused
            // multiply-add on codes that are cheapest to convert without a sign.
            (Bf16, Scales::Group(_)) if type_a.is_integer() => {
                let half_range = u32::from(!type_a.is_unsigned()) << (type_a.bits() - 1);
                let natural = |code: Value<'g>| (code.cast(I32) + half_range).cast(F32);
                let zero = zero.unwrap_or(self.kernel.constant(0));
                (natural(codes) * scale - natural(zero) * scale).any_tie()
            }
            (F16, Scales::Mx | Scales::MxSwizzled) => centred * scale.cast(F16),
            _ => centred * scale,
        };
        weights.cast(type_b)
    }

    /// The first row of a slice, where rows are stored in blocks of `height`.
    fn first_row(&self, Slice { work, side, half, .. }: Slice<'_, 'g>, height: u32) -> Value<'g> {
        match (side, half) {
            (0, 1) => (self.sizes[0].div_ceil(height) * height + work.origin[0]).max(0),
            _ => work.origin[side],
        }
    }

    /// Rows past the end of A or B only feed sums that are never stored, so they need not be zeros.
    fn load(
        &self,
        slice @ Slice { work, side, step, offset, depth, .. }: Slice<'_, 'g>,
    ) -> Value<'g> {
        let (spec, k, Batched { leading, .. }) = (self.spec, self.sizes[2], self.inputs[side]);
        let (pointer, [height, _]) = (self.inputs[side].of(work.batch), spec.block_shape(side));
        let rows = spec.row_blocks(side, self.sizes[side], height) * height;
        let tensor = match spec.layout.k_is_contiguous()[side] {
            _ if height > 1 => pointer.blocked(rows, k, leading * height, spec.weight_blocking()),
            true => pointer.row_major(rows, k, leading),
            false => pointer.column_major(rows, k, leading),
        };
        // Rows that share a byte are in one half, and the generator must see that.
        let first_row = self.first_row(slice, height.max(spec.size_granules()[0]));
        let origin = [first_row, step * self.tile[2] + offset];
        oriented_load(tensor, side, origin, [self.tile[side], depth])
    }

    /// The scales of a slice, if it has any. They are a tile that broadcasts over the sums, or that
    /// has a row for each of the operand's and a column for each group of K.
    fn scales_of(&self, slice: Slice<'_, 'g>) -> Option<Value<'g>> {
        let scales = self.scales[slice.side]?;
        Some(match self.spec.scales {
            Scales::Tensor => scales.of(slice.work.batch).read(),
            _ => self.grid_tile(scales, slice),
        })
    }

    /// The part of the scales or zero points `grid` that covers a slice.
    fn grid_tile(&self, grid: Batched<'g>, slice: Slice<'_, 'g>) -> Value<'g> {
        let (kernel, spec, Slice { side, step, offset, depth, .. }) =
            (self.kernel, self.spec, slice);
        let ScaleGrid { height, order, .. } = spec.scale_grid(side).expect("the side has a grid");
        let [step_depth, tile_rows] = [self.tile[2], self.tile[side]];
        let (groups, first_group, count) = match spec.scales.depth() {
            None => (kernel.constant(1), kernel.constant(0), 1),
            Some(group) => {
                let first = match step_depth.is_multiple_of(group) {
                    true => step * (step_depth / group) + offset / group,
                    false => step.max(0) / (group / step_depth),
                };
                (self.sizes[2].div_ceil(group), first, depth.div_ceil(group))
            }
        };
        let is_swizzled = order == ScaleOrder::Swizzled;
        let stored_height = if is_swizzled { GemmSpec::SCALE_BLOCKING.shape()[0] } else { height };
        let rows =
            spec.row_blocks(side, self.sizes[side], stored_height) * (stored_height / height);
        let row = [self.first_row(slice, stored_height), slice.work.scaled_columns][side];
        let pointer = grid.of(slice.work.batch);
        let tensor = match order {
            ScaleOrder::RowMajor => pointer.row_major(rows, groups, grid.leading),
            ScaleOrder::ColumnMajor => pointer.column_major(rows, groups, grid.leading),
            ScaleOrder::Swizzled => {
                pointer.blocked(rows, groups, grid.leading, GemmSpec::SCALE_BLOCKING)
            }
        };
        let load = |row: Value<'g>, rows| match self.scaling() {
            // The instruction takes B's scales by rows too.
            Scaling::Products => {
                oriented_load(tensor, 0, [row.transpose(), first_group], [rows, count])
            }
            _ => oriented_load(tensor, side, [row, first_group], [rows, count]),
        };
        match height {
            1 => load(row, tile_rows),
            _ if height.is_multiple_of(tile_rows) => load(row / height, 1),
            _ if tile_rows.is_multiple_of(height) => {
                load(row / height, tile_rows / height).repeat(Axis::Rows, height)
            }
            _ => load((row + kernel.indices(Axis::Rows, tile_rows)) / height, tile_rows),
        }
    }
}

/// A tile of a tensor with K along its columns, as a product's left (`side` 0) or right factor.
fn oriented_load<'g>(
    tensor: Tensor<'g>,
    side: usize,
    [row, k]: [Value<'g>; 2],
    [rows, depth]: [u32; 2],
) -> Value<'g> {
    let tensor = tensor.unpadded(Axis::Rows);
    match side {
        0 => tensor.load((row, k), [rows, depth]),
        _ => tensor.transpose().load((k, row), [depth, rows]),
    }
}
