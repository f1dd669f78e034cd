//! The GEMM as a kernel graph.

use codegen::graph::{Axis, Builder, Graph, Pointer, Tensor, Value};
use gpu_arch::DataType;

use super::distribution::{Distribution, Work};
use crate::{Error, GemmSpec, Scales, epilogue::Along};

/// The longest sum of i8 products that fits an i32 whatever they are: 2¹⁷ times -128² does not.
const MAX_INTEGER_DEPTH: u32 = (1 << 17) - 1;

/// A matrix of each product in the batch.
#[derive(Clone, Copy)]
struct Batched<'g> {
    pointer: Pointer<'g>,
    leading: Value<'g>,
    stride: Value<'g>,
}

impl<'g> Batched<'g> {
    /// Declares the strides of `pointer`, whose lines have `length` elements. They default to dense.
    fn new(
        kernel: &'g Builder,
        pointer: Pointer<'g>,
        [ld, stride]: [&str; 2],
        length: Value<'g>,
        lines: Value<'g>,
    ) -> Self {
        let leading = kernel.size(ld).default_to(length);
        kernel.assert(
            leading.ge(length),
            &format!("{ld} must be at least the length of a column as it is stored"),
        );
        let stride =
            kernel.scalar(stride, DataType::I64).default_to(leading.cast(DataType::I64) * lines);
        Self { pointer, leading, stride }
    }

    fn of(self, batch: Value<'g>) -> Pointer<'g> {
        self.pointer.offset(batch * self.stride)
    }
}

/// The kernel's arguments. A and B are indexed by side, and seen as M or N rows by K columns.
struct Gemm<'g> {
    kernel: &'g Builder,
    spec: &'g GemmSpec,
    tile: [u32; 3],
    sizes: [Value<'g>; 3],
    inputs: [Batched<'g>; 2],
    block_scales: Option<[Batched<'g>; 2]>,
    c: Batched<'g>,
    d: Batched<'g>,
    alpha: Value<'g>,
    beta: Value<'g>,
}

impl GemmSpec {
    /// The largest K that its sums can hold, if they limit it.
    pub fn longest_k(&self) -> Option<u32> {
        // Where all is done in i32, a sum that wraps changes nothing that D could hold.
        let may_wrap = self.accumulator().is_integer() && !self.epilogue_type().is_integer();
        may_wrap.then_some(MAX_INTEGER_DEPTH)
    }

    /// The graph of this GEMM with the given tile.
    pub(crate) fn graph(&self, tile: [u32; 3]) -> Result<Graph, Error> {
        let kernel = Builder::new(self.name.as_deref().unwrap_or("gemm"));
        let gemm = Gemm::declare(&kernel, self, tile);
        let distribution = Distribution::new(&kernel, self, tile, gemm.sizes);
        let [m, n, _] = gemm.sizes;
        kernel.assert(
            gemm.d.stride.ne(0) | distribution.batch.le(1) | m.eq(0) | n.eq(0),
            "stride_d is 0, so the products of the batch would overwrite one another",
        );
        distribution.run(|work| gemm.multiply(work), |work, sums| gemm.finish(work, sums));
        Ok(kernel.finish()?)
    }
}

impl<'g> Gemm<'g> {
    fn declare(kernel: &'g Builder, spec: &'g GemmSpec, tile: [u32; 3]) -> Self {
        let sizes @ [m, n, k] = ["m", "n", "k"].map(|name| kernel.size(name));
        let inputs = [(0, "a", spec.type_a), (1, "b", spec.type_b)].map(|(side, name, ty)| {
            let [length, lines] = if spec.layout.k_is_contiguous()[side] {
                [k, sizes[side]]
            } else {
                [sizes[side], k]
            };
            let names = [format!("ld{name}"), format!("stride_{name}")];
            Batched::new(kernel, kernel.pointer(name, ty), [&names[0], &names[1]], length, lines)
        });
        let block_scales = spec.scales.is_mx().then(|| {
            [(m, "scale_a"), (n, "scale_b")].map(|(rows, name)| {
                let [height, width] = if spec.scales == Scales::MxSwizzled {
                    GemmSpec::SCALE_BLOCKING.shape()
                } else {
                    [1, 1]
                };
                let length = k.div_ceil(GemmSpec::MX_BLOCK * width) * (height * width);
                let names = [format!("ld_{name}"), format!("stride_{name}")];
                Batched::new(
                    kernel,
                    kernel.pointer(name, DataType::E8m0),
                    [&names[0], &names[1]],
                    length,
                    rows.div_ceil(height),
                )
            })
        });
        let c = Batched::new(
            kernel,
            kernel.pointer("c", spec.type_c).optional(),
            ["ldc", "stride_c"],
            m,
            n,
        );
        let d = Batched::new(kernel, kernel.pointer("d", spec.type_d), ["ldd", "stride_d"], m, n);
        let [alpha, beta] = [("alpha", 1), ("beta", 0)]
            .map(|(name, default)| kernel.scalar(name, spec.accumulator()).default_to(default));
        let gemm = Self { kernel, spec, tile, sizes, inputs, block_scales, c, d, alpha, beta };
        gemm.state_needs();
        gemm
    }

    /// Says what a launch must provide.
    fn state_needs(&self) {
        let (spec, [m, _, k]) = (self.spec, self.sizes);
        let always_reads_c = spec.epilogue.as_ref().is_some_and(|epilogue| epilogue.reads_c(0.0));
        let _ = self.c.pointer.needed_if(if always_reads_c { m.gt(0) } else { self.beta.ne(0) });
        if spec.epilogue.is_none() {
            for input in self.inputs.iter().chain(self.block_scales.iter().flatten()) {
                let _ = input.pointer.needed_if(self.alpha.ne(0));
            }
        }
        if spec.longest_k().is_some() {
            let message = format!(
                "sums of i8 products are kept in i32, so k can be at most {MAX_INTEGER_DEPTH}; split K"
            );
            self.kernel.assert(k.le(MAX_INTEGER_DEPTH), &message);
        }
    }

    /// A or B. Rows past its end only feed sums that are never stored, so they need not be zeros.
    fn input(&self, side: usize, batch: Value<'g>) -> Tensor<'g> {
        let (input, rows, k) = (self.inputs[side], self.sizes[side], self.sizes[2]);
        let tensor = match self.spec.layout.k_is_contiguous()[side] {
            true => input.of(batch).row_major(rows, k, input.leading),
            false => input.of(batch).column_major(rows, k, input.leading),
        };
        tensor.unpadded(Axis::Rows)
    }

    fn scales(&self, scales: Batched<'g>, side: usize, batch: Value<'g>) -> Tensor<'g> {
        let (pointer, rows, blocks) =
            (scales.of(batch), self.sizes[side], self.sizes[2].div_ceil(GemmSpec::MX_BLOCK));
        let tensor = match self.spec.scales {
            Scales::MxSwizzled => {
                pointer.blocked(rows, blocks, scales.leading, GemmSpec::SCALE_BLOCKING)
            }
            _ => pointer.row_major(rows, blocks, scales.leading),
        };
        tensor.unpadded(Axis::Rows)
    }

    /// The sums of one tile over the K steps of `work`.
    fn multiply(&self, work: &Work<'g>) -> Value<'g> {
        let (tile, depth) = (self.tile, self.tile[2]);
        let [first, mut end] = work.steps;
        if self.spec.epilogue.is_none() {
            // As in BLAS, A and B are not read when alpha is zero.
            end = self.alpha.eq(0).select(first, end);
        }
        let zeros = self.kernel.zeros([tile[0], tile[1]], self.spec.accumulator());
        let [sums] = self.kernel.range(first, end).fold([zeros], |step, [sums]| {
            let load = |tensor: Tensor<'g>, side: usize, depth: u32| {
                tensor.load((work.origin[side], step * depth), [tile[side], depth])
            };
            let [a, b] = [0, 1].map(|side| load(self.input(side, work.batch), side, depth));
            let Some(scales) = self.block_scales else {
                return [sums.add_product(a, b.transpose())];
            };
            let [scale_a, scale_b] = [0, 1].map(|side| {
                load(self.scales(scales[side], side, work.batch), side, depth / GemmSpec::MX_BLOCK)
            });
            [sums.add_scaled_product((a, scale_a), (b.transpose(), scale_b))]
        });
        sums
    }

    /// Stores the epilogue of a tile's whole `sums`.
    fn finish(&self, work: &Work<'g>, mut sums: Value<'g>) {
        let (kernel, [m, n, _], [row, column]) = (self.kernel, self.sizes, work.origin);
        let (epilogue, arithmetic) =
            (self.spec.epilogue.clone().unwrap_or_default(), self.spec.epilogue_type());
        if self.spec.scales == Scales::Tensor {
            for name in ["scale_a", "scale_b"] {
                sums = sums.cast(arithmetic)
                    * kernel.pointer(name, DataType::F32).read().cast(arithmetic);
            }
        }
        let vectors = epilogue.vectors().into_iter().map(|(name, along)| {
            let pointer = kernel.pointer(name, DataType::F32);
            let vector = match along {
                Along::Rows => pointer.column(m).load((row, 0), [self.tile[0], 1]),
                Along::Columns => pointer.row(n).load((0, column), [1, self.tile[1]]),
            };
            (name, vector)
        });
        let vectors: Vec<_> = vectors.collect();
        let vector = |name: &str| {
            vectors.iter().find(|(known, _)| *known == name).map_or(sums, |&(_, vector)| vector)
        };

        let [mut c, d] =
            [self.c, self.d].map(|matrix| matrix.of(work.batch).column_major(m, n, matrix.leading));
        if !epilogue.reads_c(0.0) {
            c = c.only_if(self.beta.ne(0));
        }
        let c = c.load((row, column), sums.shape());
        let result = epilogue.apply(kernel, arithmetic, [sums, c, self.alpha, self.beta], &vector);
        d.store((row, column), self.narrowed(result).broadcast(sums.shape()));
    }

    /// `value` rounded to the nearest number of D's type. Types of 8 bits saturate.
    fn narrowed(&self, mut value: Value<'g>) -> Value<'g> {
        let ty = self.spec.type_d;
        let is_float = value.data_type().is_some_and(|ty| !ty.is_integer());
        if ty.bits() <= 8 {
            let largest = ty.format(self.spec.target.processor()).max();
            let least = if ty.is_integer() { -largest - 1.0 } else { -largest };
            value = value.min(largest).max(least);
        }
        if ty.is_integer() && is_float { value.round().cast(ty) } else { value.cast(ty) }
    }
}
