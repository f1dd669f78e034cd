//! What is known of an expression without evaluating it.

use super::{Arena, ExprId, MachineOp, Op, Type};

/// Over what a value is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Variance {
    Constant,
    /// An integer or boolean that the host can compute from the arguments.
    Launch,
    /// The same in every lane of a wave.
    Uniform,
    Lane,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    pub(crate) ty: Type,
    pub(crate) variance: Variance,
    /// How many scopes deep its innermost register was filled.
    pub(crate) scope: u8,
    /// Whether an [`Expr::Value`](super::Expr::Value) is part of it.
    pub(crate) reads_values: bool,
    /// The longest chain of operations in it.
    pub(crate) height: u16,
    /// Its operations, counting shared ones each time, saturating.
    pub(crate) size: u16,
    /// Bounds, if it is an integer or boolean.
    pub(crate) min: i64,
    pub(crate) max: i64,
}

/// The least and the most that the bits of `ty` hold as an integer.
#[inline]
fn range_of(ty: Type) -> (i64, i64) {
    let signed = match ty {
        Type::I32 | Type::F32 => i32::MAX.into(),
        Type::Bool => return (0, 1),
        _ if ty.is_unsigned() => return (0, ty.wrap(-1)),
        _ => i64::MAX >> (64 - ty.bits()),
    };
    (!signed, signed)
}

impl Facts {
    #[inline]
    pub(crate) fn new(ty: Type, variance: Variance) -> Self {
        let (min, max) = range_of(ty);
        Self { ty, variance, scope: 0, reads_values: false, height: 0, size: 0, min, max }
    }

    pub(crate) fn within(self, min: i64, max: i64) -> Self {
        Self { min, max, ..self }
    }

    pub(crate) fn is_uniform(&self) -> bool {
        self.variance <= Variance::Uniform
    }

    /// Whether it lies in `0..2^bits`.
    pub(crate) fn fits_unsigned(&self, bits: u32) -> bool {
        self.min >= 0 && self.max >> bits == 0
    }
}

impl Arena {
    #[inline(always)]
    pub(super) fn infer(&self, op: Op, ty: Type, operands: [ExprId; 3]) -> Facts {
        let [a, b, c] = [self.facts(operands[0]), self.facts(operands[1]), self.facts(operands[2])];
        let mut variance = a.variance.max(b.variance).max(c.variance);
        if variance <= Variance::Launch {
            let on_host = is_on_host(op, ty) && [a, b, c].iter().all(|it| !it.ty.is_float());
            variance = if on_host { Variance::Launch } else { Variance::Uniform };
        }
        if ty == Type::Bool && self.zero_tested(op, operands).is_some() {
            variance = Variance::Launch;
        }
        let known = if ty.is_integer() { bounds_within(op, ty, [a, b, c]) } else { None };
        let (min, max) = known.unwrap_or(range_of(ty));
        Facts {
            ty,
            variance,
            scope: a.scope.max(b.scope).max(c.scope),
            reads_values: a.reads_values | b.reads_values | c.reads_values,
            height: a.height.max(b.height).max(c.height).saturating_add(1),
            size: (u32::from(a.size) + u32::from(b.size) + u32::from(c.size) + 1)
                .min(u16::MAX.into()) as u16,
            min,
            max,
        }
    }

    /// The least and the most that the integer `op` gives.
    pub(super) fn range(&self, op: Op, ty: Type, a: ExprId, b: ExprId) -> (i64, i64) {
        let (a, b) = (self.facts(a), self.facts(b));
        bounds_within(op, ty, [a, b, b]).filter(|_| ty.is_integer()).unwrap_or(range_of(ty))
    }

    /// Whether `op` may give what `ty` has no room for.
    pub(super) fn may_overflow(&self, op: Op, ty: Type, [a, b, c]: [ExprId; 3]) -> bool {
        bounds_within(op, ty, [self.facts(a), self.facts(b), self.facts(c)]).is_none()
    }
}

/// Whether the host can compute `op` on integers, for a result of `ty`.
fn is_on_host(op: Op, ty: Type) -> bool {
    !matches!(
        op,
        Op::Bitcast
            | Op::Machine(
                MachineOp::PermuteBytes
                    | MachineOp::ShrUnsigned
                    | MachineOp::MulHighUnsigned
                    | MachineOp::Field(_)
                    | MachineOp::Join(_)
            )
    ) && matches!(ty, Type::I32 | Type::I64 | Type::Bool)
}

/// The least and the most that `op` gives, if those are known and cannot overflow `ty`.
fn bounds_within(op: Op, ty: Type, [a, b, c]: [&Facts; 3]) -> Option<(i64, i64)> {
    let natural = a.min >= 0 && b.min >= 0;
    let (min, max) = match op {
        Op::Add => (a.min.checked_add(b.min)?, a.max.checked_add(b.max)?),
        Op::Sub => (a.min.checked_sub(b.max)?, a.max.checked_sub(b.min)?),
        Op::Mul if natural => (a.min.checked_mul(b.min)?, a.max.checked_mul(b.max)?),
        Op::Mul => {
            let (p, q) = (a.min.checked_mul(b.min)?, a.min.checked_mul(b.max)?);
            let (r, s) = (a.max.checked_mul(b.min)?, a.max.checked_mul(b.max)?);
            (p.min(q).min(r).min(s), p.max(q).max(r).max(s))
        }
        Op::Div => (a.min.min(0).div_euclid(b.min.max(1)), a.max.max(0) / b.min.max(1)),
        Op::Min => (a.min.min(b.min), a.max.min(b.max)),
        Op::Max => (a.min.max(b.min), a.max.max(b.max)),
        Op::And if natural => (0, a.max.min(b.max)),
        Op::And if b.min >= 0 => (0, b.max),
        Op::Or | Op::Xor if natural => {
            (0, ((a.max.max(b.max).max(0) as u64 + 1).next_power_of_two() - 1) as i64)
        }
        Op::Shr if b.min == b.max => (a.min >> (b.min & 31), a.max >> (b.min & 31)),
        Op::Shr => (a.min.min(0), a.max.max(0)),
        Op::Select => (b.min.min(c.min), b.max.max(c.max)),
        Op::Convert if !a.ty.is_float() => (a.min, a.max),
        Op::Machine(MachineOp::DivisionShift) => (0, 31),
        _ => return None,
    };
    let (least, most) = range_of(ty);
    (min >= least && max <= most).then_some((min, max))
}
