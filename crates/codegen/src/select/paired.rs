//! Two f32 operations in one packed instruction.

use gpu_arch::{DataType, RegisterFile};
use isa::{Operand, VirtualRegister};

use super::{Form, Selector};
use crate::expr::{Expr, ExprId, MachineOp, Op, Type};

/// A packed instruction, which reads the first `arity` of `sources`.
struct Paired {
    mnemonic: &'static str,
    sources: [[ExprId; 2]; 3],
    arity: usize,
}

impl Selector {
    /// Computes `pair` into the aligned VGPRs `dst` with one instruction, if that saves one.
    pub(super) fn write_paired(&mut self, pair: [ExprId; 2], dst: VirtualRegister) -> bool {
        if let Some(both) = self.adjacent(&pair).filter(|both| both.count() == 2) {
            self.ctx.copy(dst, both);
            return true;
        }
        let Some(Paired { mnemonic, sources, arity }) = self.packed_form(pair) else {
            return false;
        };
        let mut operands = [Operand::from(dst); 4];
        for (operand, pair) in operands[1..].iter_mut().zip(&sources[..arity]) {
            *operand = self.tuple(pair).into();
        }
        self.ctx.op(mnemonic, &operands[..=arity]);
        true
    }

    /// Computes `pair` now if one instruction can, for whatever reads each of them next.
    pub(super) fn prepare_paired(&mut self, pair: [ExprId; 2]) {
        let pair = pair.map(|id| self.exprs.matches(id, Op::AnyTie).map_or(id, |[own, ..]| own));
        if self.packed_form(pair).is_some() {
            let both = self.tuple(&pair);
            self.remember(pair[0], Form::Vector, both.part(0, 1));
            self.remember(pair[1], Form::Vector, both.part(1, 1));
        }
    }

    /// Likewise for what a `pair` of narrow elements is rounded from.
    pub(crate) fn prepare_wide(&mut self, pair: [ExprId; 2]) {
        if let [Some([low, ..]), Some([high, ..])] = pair.map(|id| self.fusable(id, Op::Convert)) {
            self.prepare_paired([low, high]);
        }
    }

    /// Computes the packed results that a few `words` read, so that none is read by the very next
    /// instruction, which would take a nop.
    pub(super) fn prepare_sources(&mut self, words: &[ExprId]) {
        for &word in words {
            if let Some([low, high, _]) = self.fusable(word, Op::Machine(MachineOp::Join(16))) {
                self.prepare_wide([low, high]);
            }
        }
        for &pair in words.as_chunks().0 {
            if let Some(Paired { sources, arity, .. }) = self.packed_form(pair) {
                sources[..arity].iter().for_each(|source| _ = self.tuple(source));
            }
        }
    }

    fn packed_form(&self, [low, high]: [ExprId; 2]) -> Option<Paired> {
        // A packed instruction cannot run beside a matrix instruction, so hot loops do without.
        let is_wanted = self.has_packed_f32 && !self.scopes[self.current].hoists;
        let Expr::Apply(op, _) = self.exprs.get(low) else { return None };
        let mnemonic = match op {
            _ if !is_wanted || self.exprs.ty(low) != Type::F32 => return None,
            Op::Add => "v_pk_add_f32",
            Op::Mul => "v_pk_mul_f32",
            Op::Fma => "v_pk_fma_f32",
            _ => return None,
        };
        let (lows, highs) = (self.fusable(low, op)?, self.fusable(high, op)?);
        let sources = [[lows[0], highs[0]], [lows[1], highs[1]], [lows[2], highs[2]]];
        let is_free = sources[..op.arity()].iter().all(|&pair| self.pairs_for_free(pair));
        is_free.then_some(Paired { mnemonic, sources, arity: op.arity() })
    }

    /// Whether two values can lie side by side without more instructions than they take anyway.
    fn pairs_for_free(&self, pair: [ExprId; 2]) -> bool {
        let is_yet_to_be_made = |id: ExprId| {
            let is_free_operand = match self.exprs.get(id) {
                Expr::Register(index) => {
                    self.registers[index as usize].file() != RegisterFile::Accumulator
                }
                Expr::Apply(Op::Convert, [narrow, ..]) => {
                    self.exprs.ty(narrow) == Type::Data(DataType::F16)
                }
                Expr::Apply(op, _) => matches!(op, Op::Neg | Op::Abs),
                _ => true,
            };
            !is_free_operand && self.lookup(id, Form::Vector).is_none()
        };
        // A uniform value is paired with itself once for the whole tile, and a loaded one for its line.
        let is_loaded = matches!(self.exprs.get(pair[0]), Expr::Register(_));
        pair[0] == pair[1] && (is_loaded || self.exprs.facts(pair[0]).is_uniform())
            || self.adjacent(&pair).is_some()
            || pair.into_iter().all(is_yet_to_be_made)
    }
}
