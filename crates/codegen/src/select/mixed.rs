//! The `v_fma_mix` instructions, which widen f16 sources or narrow their result at no cost.
//!
//! They round to f32 before they narrow, so they give the same bits as separate instructions would.

use gpu_arch::{DataType, Modifier};
use isa::{Operand, VirtualRegister};

use super::{Selector, is_literal};
use crate::expr::{ExprId, MachineOp, Op, Type};

const F16: Type = Type::Data(DataType::F16);

/// A product of two f32, perhaps added to a third.
#[derive(Clone, Copy)]
struct Product {
    factors: [ExprId; 2],
    addend: Option<ExprId>,
}

impl Product {
    /// That of a `Mul` or an `Fma`.
    fn new(op: Op, [a, b, c]: [ExprId; 3]) -> Self {
        Self { factors: [a, b], addend: (op == Op::Fma).then_some(c) }
    }
}

impl Selector {
    /// Adds without converting, if some operand is a widened f16. Says whether one was.
    pub(super) fn add_half(&mut self, a: ExprId, b: ExprId, dst: VirtualRegister) -> bool {
        if self.f16_source(a).or(self.f16_source(b)).is_none() {
            return false;
        }
        let one = self.exprs.float(Type::F32, 1.0);
        self.multiply_halves(Op::Fma, [b, one, a], dst)
    }

    /// Multiplies without converting, if some operand is a widened f16. Says whether one was.
    pub(super) fn multiply_halves(
        &mut self,
        op: Op,
        sources: [ExprId; 3],
        dst: VirtualRegister,
    ) -> bool {
        let has_half = sources[..op.arity()].iter().any(|&it| self.f16_source(it).is_some());
        if has_half {
            self.mix("v_fma_mix_f32", dst.into(), Product::new(op, sources));
        }
        has_half
    }

    /// Rounds two f32 to f16 without a conversion of pairs: the second goes straight to the high half.
    pub(super) fn narrow_halves(&mut self, [low, high]: [ExprId; 2], dst: VirtualRegister) {
        let overlaps = self.vector(high).overlaps(dst);
        let word = if overlaps { self.ctx.register(dst.file(), 1) } else { dst };
        self.emit("v_cvt_f16_f32", word, &[low]);
        let factors = [high, self.exprs.float(Type::F32, 1.0)];
        self.mix("v_fma_mixhi_f16", Operand::from(word).inout(), Product { factors, addend: None });
        self.ctx.copy(dst, word);
    }

    /// Computes `words` into the new VGPRs `dst` with one instruction for each half, if all their
    /// halves are products rounded to f16, and that is the shortest way. Says whether it was.
    pub(super) fn narrow_products(&mut self, words: &[ExprId], dst: VirtualRegister) -> bool {
        let pairs = words.iter().map(|&word| self.narrowed_products(word));
        let Some(pairs) = pairs.collect::<Option<Vec<_>>>() else { return false };
        // Like packed instructions, these cannot run beside a matrix instruction.
        if self.scopes[self.current].hoists || self.has("v_cvt_pk_f16_f32") {
            return false;
        }
        // The low halves go first, as a register that is partly written cannot be used at once.
        for (index, &[low, _]) in (0..).zip(&pairs) {
            self.mix("v_fma_mixlo_f16", dst.part(index, 1).into(), low);
        }
        for (index, &[_, high]) in (0..).zip(&pairs) {
            self.mix("v_fma_mixhi_f16", Operand::from(dst.part(index, 1)).inout(), high);
        }
        true
    }

    /// The products, yet to be computed, that the halves of `word` are rounded from.
    fn narrowed_products(&self, word: ExprId) -> Option<[Product; 2]> {
        let [low, high, _] = self.fusable(word, Op::Machine(MachineOp::Join(16)))?;
        let product = |half| {
            let [wide, ..] = self.fusable(half, Op::Convert)?;
            let as_op = |op| Some(Product::new(op, self.fusable(wide, op)?));
            let narrows = (self.exprs.ty(wide), self.exprs.ty(half)) == (Type::F32, F16);
            as_op(Op::Fma).or_else(|| as_op(Op::Mul)).filter(|_| narrows)
        };
        Some([product(low)?, product(high)?])
    }

    /// The f16 that `id` is yet to be widened from.
    fn f16_source(&self, id: ExprId) -> Option<ExprId> {
        let [half, ..] = self.fusable(id, Op::Convert)?;
        (self.exprs.ty(half) == F16).then_some(half)
    }

    /// Emits `mnemonic` for `product`. It reads the old bits of `dst` only if that is in/out.
    fn mix(&mut self, mnemonic: &str, dst: Operand, Product { factors: [a, b], addend }: Product) {
        let mut sources = [a, b, addend.unwrap_or_else(|| self.exprs.int(0))];
        let (mut halves, mut upper) = (0, 0);
        for (position, source) in sources.iter_mut().enumerate() {
            if let Some(half) = self.f16_source(*source) {
                let (word, offset) = self.bits_of(half);
                (*source, halves, upper) =
                    (word, halves | 1 << position, upper | (offset as i32 / 16) << position);
            } else if self.exprs.as_float(*source).is_some() && is_literal(self.value(*source)) {
                // A literal would be read as a pair of halves.
                let register = self.scalar_register(*source);
                *source = self.leaf(register, *self.exprs.facts(*source));
            }
        }
        let mut instruction = self.instruction(mnemonic, &[dst], &sources, None);
        if let [written, .., last] = instruction.operands_mut() {
            *written = dst;
            // Adding minus zero changes nothing, not even the sign of a zero.
            *last = if addend.is_some() { *last } else { -*last };
        }
        self.ctx.emit(instruction.with(Modifier::OpSel, upper).with(Modifier::OpSelHi, halves));
    }
}
