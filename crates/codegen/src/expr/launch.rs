//! Expressions of the arguments alone, rewritten for the host to evaluate.

use isa::{LaunchExpr, LaunchOp, Parameter};

use super::{Arena, Expr, ExprId, MachineOp, Op, Type, Variance};

/// A launch expression is a tree, so sharing would otherwise make it exponentially large.
const MAX_OPERATIONS: u16 = 2000;

impl Arena {
    /// The float parameter that `op` compares with zero, which the host can do on its bits.
    pub(super) fn zero_tested(&self, op: Op, [a, b, _]: [ExprId; 3]) -> Option<u32> {
        match (op, self.get(a)) {
            (Op::Eq | Op::Ne, Expr::Parameter(index)) if self.as_float(b) == Some(0.0) => {
                Some(index)
            }
            _ => None,
        }
    }

    /// `id` as the host computes it, unless it depends on more than integer arguments.
    pub(crate) fn at_launch(&self, id: ExprId, parameters: &[Parameter]) -> Option<LaunchExpr> {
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
        if let Some(index) = self.zero_tested(op, operands) {
            let magnitude = i64::MAX >> (64 - self.ty(operands[0]).bits());
            let bits =
                LaunchExpr::arg(&parameters[index as usize].name) & LaunchExpr::Const(magnitude);
            return Some(bits.binary(if op == Op::Eq { LaunchOp::Eq } else { LaunchOp::Ne }, 0));
        }
        let operand = |index: usize| self.at_launch(operands[index], parameters);
        let a = operand(0)?;
        let simple = match op {
            Op::Add => LaunchOp::Add,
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
            Op::Shl => return Some(a << (operand(1)? & 31)),
            Op::Shr => return Some(a >> (operand(1)? & 31)),
            Op::Div => return Some(a / operand(1)?.max(1)),
            Op::Select => return Some(a.select(operand(1)?, operand(2)?)),
            Op::Convert if facts.ty == Type::I64 => return Some(a),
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
}

/// The low 32 bits of `value`, signed.
pub(crate) fn wrapped_to_i32(value: LaunchExpr) -> LaunchExpr {
    let half = || LaunchExpr::Const(1 << 31);
    ((value + half()) & LaunchExpr::Const(u32::MAX.into())) - half()
}
