//! Expressions of the arguments alone, rewritten for the host to evaluate.

use isa::{LaunchExpr, LaunchOp, Parameter};

use super::{Arena, Expr, ExprId, MachineOp, Op, Type, Variance};

/// A launch expression is a tree, so sharing would otherwise make it exponentially large.
const MAX_OPERATIONS: u16 = 2000;

/// What the host makes of an i32 operation that overflows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overflow {
    /// It keeps the true value. That suits sizes and checks, where too large a one is refused.
    Exact,
    /// It wraps, as in the kernel.
    Wraps,
}

impl Arena {
    /// Whether the host can compute `id`, with room for a few more operations on it.
    pub(crate) fn is_known_at_launch(&self, id: ExprId) -> bool {
        let facts = self.facts(id);
        facts.variance <= Variance::Launch && facts.size <= MAX_OPERATIONS / 2
    }

    /// Whether [`Self::at_launch`] gives something for `id`.
    pub(crate) fn has_launch_form(&self, id: ExprId) -> bool {
        let facts = self.facts(id);
        facts.variance <= Variance::Launch && facts.size <= MAX_OPERATIONS && !facts.ty.is_float()
    }

    /// The float parameter that `op` compares with zero, which the host can do on its bits.
    pub(super) fn zero_tested(&self, op: Op, [a, b, _]: [ExprId; 3]) -> Option<u32> {
        match (op, self.get(a)) {
            (Op::Eq | Op::Ne, Expr::Parameter(index)) if self.as_float(b) == Some(0.0) => {
                Some(index)
            }
            _ => None,
        }
    }

    /// `id` as the host computes it exactly, unless it depends on more than integer arguments.
    pub(crate) fn at_launch(&self, id: ExprId, parameters: &[Parameter]) -> Option<LaunchExpr> {
        self.at_launch_after(id, parameters, &[], Overflow::Exact)
    }

    /// Like [`Self::at_launch`], naming the parts that are among the `derived` arguments.
    pub(crate) fn at_launch_after(
        &self,
        id: ExprId,
        parameters: &[Parameter],
        derived: &[ExprId],
        overflow: Overflow,
    ) -> Option<LaunchExpr> {
        let facts = self.facts(id);
        if facts.variance > Variance::Launch || facts.size > MAX_OPERATIONS {
            return None;
        }
        let (op, operands) = match self.get(id) {
            Expr::Int(value) => return Some(LaunchExpr::Const(value)),
            Expr::Parameter(index) => {
                return Some(LaunchExpr::arg(&parameters[index as usize].name));
            }
            Expr::Apply(op, operands) => (op, operands),
            _ => return None,
        };
        if let Some(position) = derived.iter().position(|&known| known == id) {
            return Some(LaunchExpr::arg(derived_name(position)));
        }
        if let Some(index) = self.zero_tested(op, operands) {
            let magnitude = i64::MAX >> (64 - self.ty(operands[0]).bits());
            let bits =
                LaunchExpr::arg(&parameters[index as usize].name) & LaunchExpr::Const(magnitude);
            return Some(bits.binary(if op == Op::Eq { LaunchOp::Eq } else { LaunchOp::Ne }, 0));
        }
        let at_launch = |id| self.at_launch_after(id, parameters, derived, overflow);
        if let Some((dividend, divisor)) = self.rounded_up(id) {
            return Some(at_launch(dividend)?.div_ceil(divisor));
        }
        let value = self.operation_at_launch(op, facts.ty, operands, at_launch)?;
        let wraps = overflow == Overflow::Wraps
            && facts.ty == Type::I32
            && matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Shl)
            && self.may_overflow(op, facts.ty, operands);
        Some(if wraps { wrapped_to_i32(value) } else { value })
    }

    fn operation_at_launch(
        &self,
        op: Op,
        ty: Type,
        operands: [ExprId; 3],
        at_launch: impl Fn(ExprId) -> Option<LaunchExpr>,
    ) -> Option<LaunchExpr> {
        let operand = |index: usize| at_launch(operands[index]);
        let (a, constant) = (operand(0)?, self.as_int(operands[1]));
        let count = || match constant {
            Some(count) => Some(LaunchExpr::Const(count & 31)),
            None => Some(operand(1)? & 31),
        };
        let simple = match op {
            Op::Add => match constant {
                Some(value @ -0xffff_ffff..0) => return Some(a - -value),
                _ => LaunchOp::Add,
            },
            Op::Sub => LaunchOp::Sub,
            Op::Mul => LaunchOp::Mul,
            Op::Min => LaunchOp::Min,
            Op::Max => LaunchOp::Max,
            Op::And => LaunchOp::And,
            Op::Or => LaunchOp::Or,
            Op::Xor => LaunchOp::Xor,
            Op::Lt => LaunchOp::Lt,
            Op::Le => LaunchOp::Le,
            Op::Eq => LaunchOp::Eq,
            Op::Ne => LaunchOp::Ne,
            Op::Shl => return Some(a << count()?),
            Op::Shr => return Some(a >> count()?),
            Op::Div if self.facts(operands[1]).min > 0 => LaunchOp::Div,
            Op::Div => return Some(a / operand(1)?.max(1)),
            Op::Select => return Some(a.select(operand(1)?, operand(2)?)),
            Op::Convert if ty == Type::I64 => return Some(a),
            Op::Convert => return Some(wrapped_to_i32(a)),
            Op::Machine(MachineOp::DivisionShift) => return Some((a - 1).bit_length()),
            Op::Machine(MachineOp::DivisionMultiplier) => {
                let scale = LaunchExpr::Const(1 << 31) << (a.clone() - 1).bit_length();
                return Some(scale.div_ceil(a));
            }
            _ => return None,
        };
        Some(a.binary(simple, operand(1)?))
    }

    /// If the exact value of `id` is never negative, some sizes that are all positive just when it is.
    /// For `max(ceil(m / 256) * batch, 0)` they are `m` and `batch`.
    pub(crate) fn natural_factors(&self, id: ExprId) -> Option<Vec<ExprId>> {
        if let Some((dividend, 1..)) = self.rounded_up(id) {
            return self.natural_factors(dividend);
        }
        match self.get(id) {
            Expr::Int(_) | Expr::Parameter(_) if self.facts(id).min >= 0 => Some(vec![id]),
            Expr::Apply(Op::Max, [a, b, _]) if self.as_int(b) == Some(0) => self.natural_factors(a),
            Expr::Apply(Op::Mul | Op::Min, [a, b, _]) => {
                Some([self.natural_factors(a)?, self.natural_factors(b)?].concat())
            }
            _ => None,
        }
    }

    /// The dividend and the constant divisor, if `id` is a quotient rounded up.
    fn rounded_up(&self, id: ExprId) -> Option<(ExprId, i64)> {
        let (Some(quotient), 1) = self.split_constant(id) else { return None };
        let Expr::Apply(op @ (Op::Div | Op::Shr), [less, by, _]) = self.get(quotient) else {
            return None;
        };
        let (Some(dividend), -1) = self.split_constant(less) else { return None };
        let divisor = if op == Op::Shr { 1 << (self.as_int(by)? & 31) } else { self.as_int(by)? };
        (self.facts(dividend).min > i32::MIN.into()).then_some((dividend, divisor))
    }
}

/// The name of a derived argument. No parameter's name starts with `_`.
pub(crate) fn derived_name(position: usize) -> String {
    ["_", &position.to_string()].concat()
}

/// The low 32 bits of `value`, signed.
fn wrapped_to_i32(value: LaunchExpr) -> LaunchExpr {
    let half = || LaunchExpr::Const(1 << 31);
    ((value + half()) & LaunchExpr::Const(u32::MAX.into())) - half()
}
