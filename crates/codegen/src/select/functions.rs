//! Functions of floats that are built from several instructions.

use std::f64::consts::LOG2_E;

use super::Selector;
use crate::expr::{ExprId, MachineOp, Op, Type};

/// Two to this power is beyond f32's range either way.
const EXPONENT_LIMIT: f64 = 160.0;
/// The bits of an f64's fraction that an f32 has no room for.
const DROPPED_BITS: i32 = (1 << 29) - 1;

impl Selector {
    /// `exp(x)` as `2^f · 2^n`, where `n` is the whole number nearest to `x · log2(e)`.
    ///
    /// Rounding that product would cost 60 units in the last place at `x = -78`. So `f` comes from
    /// fused operations, with `log2(e)` in two parts. An infinite `x` or NaN passes through `f`.
    pub(super) fn exponential(&mut self, x: ExprId) -> ExprId {
        let exprs = &mut self.exprs;
        let [high, low, least, most] =
            [LOG2_E, LOG2_E - f64::from(LOG2_E as f32), -EXPONENT_LIMIT, EXPONENT_LIMIT]
                .map(|constant| exprs.float(Type::F32, constant));
        let power = exprs.binary(Op::Mul, x, high);
        let power = exprs.binary(Op::Max, power, least);
        let power = exprs.binary(Op::Min, power, most);
        let whole = exprs.unary(Op::Round, power);
        let negated = exprs.unary(Op::Neg, whole);
        let fraction = exprs.apply(Op::Fma, Type::F32, &[x, high, negated]);
        let fraction = exprs.apply(Op::Fma, Type::F32, &[x, low, fraction]);
        let (mantissa, exponent) =
            (exprs.unary(Op::Exp2, fraction), exprs.convert(whole, Type::I32));
        exprs.binary(Op::Machine(MachineOp::Ldexp), mantissa, exponent)
    }

    /// The target's instruction for [`Op::Minimum`] or [`Op::Maximum`], and its number of sources.
    pub(super) fn extremum_instruction(
        &mut self,
        op: Op,
        ty: Type,
    ) -> Option<(&'static str, usize)> {
        let candidates: &[_] = match (op, ty) {
            (Op::Minimum, Type::F32) => &[("v_minimum_f32", 2), ("v_minimum3_f32", 3)],
            (Op::Minimum, _) => &[("v_minimum_f64", 2)],
            (_, Type::F32) => &[("v_maximum_f32", 2), ("v_maximum3_f32", 3)],
            _ => &[("v_maximum_f64", 2)],
        };
        candidates.iter().copied().find(|(mnemonic, _)| self.has(mnemonic))
    }

    /// [`Op::Minimum`] or [`Op::Maximum`] by comparison. That fails on NaN, and so keeps `a`.
    pub(super) fn compared_extremum(&mut self, op: Op, a: ExprId, b: ExprId) -> ExprId {
        let exprs = &mut self.exprs;
        let [smaller, larger] = if op == Op::Maximum { [a, b] } else { [b, a] };
        let mut takes_b = exprs.binary(Op::Lt, smaller, larger);
        if exprs.as_float(b).is_none_or(f64::is_nan) {
            let is_nan = exprs.binary(Op::Ne, b, b);
            takes_b = exprs.binary(Op::Or, takes_b, is_nan);
        }
        exprs.select(takes_b, b, a)
    }

    /// [`Op::RoundToOdd`]. Adding the mask carries into the last bit kept if any dropped one is set.
    pub(super) fn rounded_to_odd(&mut self, x: ExprId) -> ExprId {
        let [low, high] = self.halves(x);
        let exprs = &mut self.exprs;
        let dropped = exprs.with_int(Op::And, low, DROPPED_BITS);
        let carried = exprs.with_int(Op::Add, dropped, DROPPED_BITS);
        let sticky = exprs.binary(Op::Or, low, carried);
        let kept = exprs.with_int(Op::And, sticky, !DROPPED_BITS);
        exprs.join(kept, high, 32)
    }
}
