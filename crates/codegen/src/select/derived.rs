//! Expressions of the arguments alone, which the host computes at launch.

use isa::{ArgType, VirtualRegister};

use super::Selector;
use crate::expr::{Expr, ExprId, MachineOp, Op, Overflow, Type, Variance, derived_name};

/// The host computes an expression of at least this many operations.
const LAUNCH_THRESHOLD: u16 = 3;
/// Each value that the host computes takes an SGPR from the kernel's entry, so there is a limit.
const MAX_DERIVED: usize = 20;

impl Selector {
    /// Whether the host computes `id`. It must where the kernel has no instructions for it.
    pub(super) fn is_derived(&self, id: ExprId) -> bool {
        let (facts, Expr::Apply(op, [first, ..])) = (self.exprs.facts(id), self.exprs.get(id))
        else {
            return false;
        };
        let is_needed = match op {
            Op::Machine(_) => true,
            Op::Add | Op::Sub | Op::Mul | Op::Shr | Op::Convert | Op::Select => false,
            _ => self.exprs.ty(first) == Type::I64 || self.exprs.ty(first).is_float(),
        };
        let is_worthwhile =
            op == Op::Div || facts.size >= LAUNCH_THRESHOLD && facts.ty != Type::I64;
        facts.variance == Variance::Launch
            && (is_needed || is_worthwhile && self.derived.len() < MAX_DERIVED)
    }

    pub(super) fn derived_at_launch(&mut self, id: ExprId) -> Option<VirtualRegister> {
        if self.exprs.facts(id).variance != Variance::Launch {
            return None;
        }
        let position = self.derived.iter().position(|&known| known == id);
        if position.is_none() && !self.is_derived(id) {
            return None;
        }
        let earlier = position.unwrap_or(self.derived.len());
        let known = &self.derived[..earlier];
        let value = self.exprs.at_launch_after(id, &self.parameters, known, Overflow::Wraps)?;
        self.derived.extend(position.is_none().then_some(id));
        let ty = match (self.exprs.ty(id), self.exprs.get(id)) {
            (Type::I64, _) => ArgType::I64,
            (_, Expr::Apply(Op::Machine(MachineOp::DivisionMultiplier), _)) => ArgType::U32,
            _ => ArgType::I32,
        };
        Some(self.ctx.derived_argument(&derived_name(earlier), ty, value))
    }
}
