//! The GEMM as a kernel graph.

use codegen::graph::{Axis, Builder, Graph, Pointer, Value};
use gpu_arch::DataType::{self, Bf16, F32};

use super::{
    distribution::Distribution,
    operands::{Batched, Operands, Work, leading_dimension},
};
use crate::{
    Error, GemmSpec, Scales,
    epilogue::{Along, Leaf},
};

/// The longest sum of i8 products that fits an i32 whatever they are: 2¹⁷ times -128² does not.
const MAX_INTEGER_DEPTH: u32 = (1 << 17) - 1;
/// An f32 holds every whole number below this.
const EXACT_IN_F32: f64 = (1 << 24) as f64;

/// The kernel's arguments.
struct Gemm<'g> {
    kernel: &'g Builder,
    spec: &'g GemmSpec,
    sizes: [Value<'g>; 3],
    operands: Operands<'g>,
    c: Batched<'g>,
    d: Batched<'g>,
    alpha: Value<'g>,
    beta: Value<'g>,
    /// Those that the epilogue names.
    vectors: Vec<(String, Pointer<'g>)>,
}

impl GemmSpec {
    /// The largest K that its sums can hold, if they limit it.
    pub fn longest_k(&self) -> Option<u32> {
        // Where all is done in i32, a sum that wraps changes nothing that D could hold.
        let may_wrap = self.accumulator().is_integer() && !self.epilogue_type().is_integer();
        may_wrap.then_some(MAX_INTEGER_DEPTH)
    }

    /// The graph of this GEMM for `waves` and the given tile, whose M is that of each half.
    pub(crate) fn graph(&self, tile: [u32; 3], waves: u32) -> Result<Graph, Error> {
        let kernel = Builder::new(self.name.as_deref().unwrap_or("gemm"));
        let gemm = Gemm::declare(&kernel, self, tile);
        let distribution = Distribution::new(&kernel, self, tile, waves, gemm.sizes);
        let [m, n, _] = gemm.sizes;
        kernel.assert(
            gemm.d.stride.ne(0) | distribution.batch.le(1) | m.eq(0) | n.eq(0),
            "stride_d is 0, so the products of the batch would overwrite one another",
        );
        if self.gated {
            gemm.run::<2>(&distribution)
        } else {
            gemm.run::<1>(&distribution)
        }
        Ok(kernel.finish()?)
    }

    /// `value` rounded to the nearest number of D's type. Types of 8 bits saturate.
    pub(crate) fn narrowed<'g>(&self, mut value: Value<'g>) -> Value<'g> {
        let ty = self.type_d;
        let is_float = value.data_type().is_some_and(|ty| !ty.is_integer());
        if ty.bits() <= 8 {
            let largest = ty.format(self.target.processor()).max();
            let least = if ty.is_integer() { -largest - 1.0 } else { -largest };
            value = value.min(largest).max(least);
        }
        if ty.is_integer() && is_float { value.round().cast(ty) } else { value.cast(ty) }
    }
}

impl<'g> Gemm<'g> {
    fn declare(kernel: &'g Builder, spec: &'g GemmSpec, tile: [u32; 3]) -> Self {
        let sizes @ [m, n, _] = ["m", "n", "k"].map(|name| kernel.size(name));
        let operands = Operands::declare(kernel, spec, tile, sizes, false);
        let [c, d] = [("c", spec.type_c), ("d", spec.type_d)].map(|(name, ty)| {
            let pointer = kernel.pointer(name, ty);
            let pointer = if name == "c" { pointer.optional() } else { pointer };
            let leading = leading_dimension(kernel, &format!("ld{name}"), m);
            Batched::new(kernel, (name, pointer), [leading, n], true)
        });
        let [alpha, beta] = [("alpha", 1), ("beta", 0)].map(|(name, default)| {
            kernel.scalar(name, spec.coefficient_type()).default_to(default)
        });
        let epilogue = spec.whole_epilogue();
        let _ = c.pointer.needed_if(if epilogue.reads_c(0.0) { m.gt(0) } else { beta.ne(0) });
        if spec.is_blas() {
            operands.needed_if(alpha.ne(0));
        }
        let declared = |(name, _): (&str, _)| (name.to_owned(), kernel.pointer(name, F32));
        let vectors = epilogue.vectors().into_iter().map(declared).collect();
        Self { kernel, spec, sizes, operands, c, d, alpha, beta, vectors }
    }

    fn run<const HALVES: usize>(&self, distribution: &Distribution<'g>) {
        let multiply = |work: &Work<'g>| {
            let [first, mut end] = work.steps;
            if self.spec.is_blas() {
                // As in BLAS, A and B are not read when alpha is zero.
                end = self.alpha.eq(0).select(first, end);
            }
            self.operands.multiply::<HALVES>(&Work { steps: [first, end], ..*work })
        };
        distribution.run(multiply, |work, sums| self.finish(work, &sums));
    }

    /// Stores the epilogue of a tile's whole `sums`.
    fn finish(&self, work: &Work<'g>, sums: &[Value<'g>]) {
        let arithmetic = self.spec.epilogue_type();
        let Some(is_enough) = self.f32_is_enough(sums[0]) else {
            return self.store(work, self.epilogue(work, sums, arithmetic));
        };
        self.kernel.when(is_enough, || {
            self.store(work, self.alpha.cast(F32) * self.operands.rescaled(work, 0, sums[0], F32));
        });
        self.kernel.when(!is_enough, || self.store(work, self.epilogue(work, sums, arithmetic)));
    }

    /// For a GEMM that [may finish in f32](GemmSpec::may_finish_in_f32): whether it does. Without
    /// scales that is only where it gives the same bits as f64. What f32 cannot hold overflows an f16
    /// or a byte in any case.
    fn f32_is_enough(&self, sums: Value<'g>) -> Option<Value<'g>> {
        let has_no_sum = self.spec.may_finish_in_f32().then(|| self.beta.eq(0))?;
        Some(match (self.spec.type_d, self.spec.scales) {
            (F32, _) => has_no_sum & self.alpha.eq(1),
            (Bf16, Scales::None) => {
                let largest = sums.cast(F32).abs().fmax_along(Axis::Rows).fmax_along(Axis::Columns);
                has_no_sum & (largest * self.alpha.cast(F32).abs()).lt(EXACT_IN_F32)
            }
            _ => has_no_sum,
        })
    }

    fn epilogue(&self, work: &Work<'g>, sums: &[Value<'g>], arithmetic: DataType) -> Value<'g> {
        let ([m, n, _], [row, column]) = (self.sizes, work.origin);
        let (epilogue, shape @ [rows, columns]) = (self.spec.whole_epilogue(), sums[0].shape());
        let sums = |half: usize| self.operands.rescaled(work, half as u32, sums[half], arithmetic);
        epilogue.apply(self.kernel, arithmetic, &|leaf| match leaf {
            Leaf::Acc | Leaf::Gate => sums(0),
            Leaf::Up => sums(1),
            Leaf::Alpha => self.alpha,
            Leaf::Beta => self.beta,
            Leaf::C => {
                let c = self.c.of(work.batch).column_major(m, n, self.c.leading);
                let c = if epilogue.reads_c(0.0) { c } else { c.only_if(self.beta.ne(0)) };
                c.load((row, column), shape)
            }
            Leaf::Vector(name, along) => {
                let known = self.vectors.iter().find(|(known, _)| known == name);
                let &(_, pointer) = known.expect("each vector is declared");
                match along {
                    Along::Rows => pointer.column(m).load((row, 0), [rows, 1]),
                    Along::Columns => pointer.row(n).load((0, column), [1, columns]),
                }
            }
        })
    }

    fn store(&self, work: &Work<'g>, result: Value<'g>) {
        let ([m, n, _], [row, column]) = (self.sizes, work.origin);
        let d = self.d.of(work.batch).column_major(m, n, self.d.leading);
        d.store((row, column), self.spec.narrowed(result).broadcast(self.operands.shape()));
    }
}
