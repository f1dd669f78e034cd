//! Scalars and tiles, and the elementwise arithmetic on them.

use std::sync::Arc;

use gpu_arch::DataType;

pub(super) use self::sealed::Beside;
use super::{
    Builder, GraphError, Shape, Term,
    draft::{Checked, Draft},
    stored::Step,
};
use crate::expr::{Arena, Expr, ExprId, Op, Type, Variance};

/// A scalar, or a tile of rows and columns, that the whole workgroup holds.
///
/// Arithmetic is elementwise, and a single row, column or scalar broadcasts. Floats narrower than
/// f32 widen to it, and narrow integers to i32. A product and a sum may fuse into one rounding.
///
/// Integers wrap. Their division rounds towards zero, a remainder has the dividend's sign, and a
/// divisor of zero counts as one.
#[derive(Clone, Copy, Debug)]
pub struct Value<'g> {
    pub(super) builder: &'g Builder,
    pub(super) term: Term,
}

/// A [`Value`], or a Rust number that takes the type of the value it meets.
pub trait IntoValue<'g>: Beside<'g> {
    /// It as a value of `builder`'s graph.
    fn into_value(self, builder: &'g Builder) -> Value<'g>;
}

mod sealed {
    pub trait Beside<'g>: Copy {
        /// It as an operand beside `other`.
        fn beside(self, other: super::Value<'g>) -> super::Value<'g>;
    }
}

impl<'g> IntoValue<'g> for Value<'g> {
    fn into_value(self, _: &'g Builder) -> Self {
        self
    }
}

impl<'g> Beside<'g> for Value<'g> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

macro_rules! literals {
    ($($number:ty => $default:ident),*) => {$(
        impl<'g> IntoValue<'g> for $number {
            fn into_value(self, builder: &'g Builder) -> Value<'g> {
                builder.build(|draft| draft.literal(self.into(), Type::$default))
            }
        }

        impl<'g> Beside<'g> for $number {
            fn beside(self, other: Value<'g>) -> Value<'g> {
                other.builder.build(|draft| {
                    let ty = draft.ty(other.term).widened();
                    let adopts = ty.is_float() || ty.is_integer() && Type::$default.is_integer();
                    draft.literal(self.into(), if adopts { ty } else { Type::$default })
                })
            }
        }
    )*};
}

literals!(i32 => I32, u32 => I32, f32 => F32, f64 => F32);

macro_rules! elementwise {
    ($($(#[$doc:meta])* $name:ident => $op:ident;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(self) -> Self {
            self.applied(stringify!($name), &[], &|| self.unary(Op::$op))
        }
    )*};
}

macro_rules! pairwise {
    ($($(#[$doc:meta])* $name:ident => |$a:ident, $b:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(self, other: impl IntoValue<'g>) -> Self {
            let ($a, $b) = (self, other.beside(self));
            $a.applied(stringify!($name), &[$b], &|| $body)
        }
    )*};
}

impl<'g> Value<'g> {
    /// Its rows and columns. A scalar is 1 by 1.
    pub fn shape(self) -> [u32; 2] {
        self.term.shape
    }

    /// The type of its elements, unless they are booleans.
    pub fn data_type(self) -> Option<DataType> {
        match self.ty() {
            Type::Bool => None,
            Type::Data(ty) => Some(ty),
        }
    }

    elementwise! {
        /// e to its power.
        exp => Exp;
        /// 2 to its power. Like the four functions below it is one instruction, which is within one
        /// unit in the last place and flushes subnormals.
        exp2 => Exp2;
        /// Its base-2 logarithm.
        log2 => Log2;
        /// 1 over it.
        recip => Rcp;
        /// Its square root.
        sqrt => Sqrt;
        /// 1 over its square root.
        rsqrt => Rsqrt;
        /// The nearest whole number, ties to even. It works on f64 too.
        round => Round;
        /// The same f32, of which a [`Self::cast`] may round a tie either way, and make anything of
        /// NaN. Where a target cannot convert to bf16, that takes a third of the instructions.
        any_tie => AnyTie;
    }

    pairwise! {
        /// The smaller, or NaN if either is.
        min => |a, b| a.binary(if a.ty().is_float() { Op::Minimum } else { Op::Min }, b);
        /// The larger, or NaN if either is.
        max => |a, b| a.binary(if a.ty().is_float() { Op::Maximum } else { Op::Max }, b);
        /// The smaller, or the one that is not NaN. That is faster than [`Self::min`].
        fmin => |a, b| a.binary(Op::Min, b);
        /// The larger, or the one that is not NaN. That is faster than [`Self::max`].
        fmax => |a, b| a.binary(Op::Max, b);
        /// Whether it is less than `other`.
        lt => |a, b| a.binary(Op::Lt, b);
        /// Whether it is at most `other`.
        le => |a, b| a.binary(Op::Le, b);
        /// Whether it is greater than `other`.
        gt => |a, b| b.binary(Op::Lt, a);
        /// Whether it is at least `other`.
        ge => |a, b| b.binary(Op::Le, a);
        /// Whether it equals `other`.
        eq => |a, b| a.binary(Op::Eq, b);
        /// Whether it differs from `other`, as NaN always does.
        ne => |a, b| a.binary(Op::Ne, b);
    }

    /// An integer divided by `divisor`, rounded up.
    #[must_use]
    pub fn div_ceil(self, divisor: impl IntoValue<'g>) -> Self {
        let divisor = divisor.beside(self);
        self.applied("div_ceil", &[divisor], &|| self.divided(divisor, Arena::quotient_rounded_up))
    }

    /// Its magnitude.
    #[must_use]
    pub fn abs(self) -> Self {
        self.applied("abs", &[], &|| {
            if self.ty().is_float() { self.unary(Op::Abs) } else { self.max(-self) }
        })
    }

    /// Its natural logarithm.
    #[must_use]
    pub fn ln(self) -> Self {
        self.applied("ln", &[], &|| self.log2() * std::f64::consts::LN_2)
    }

    /// `1 / (1 + exp(-x))`.
    #[must_use]
    pub fn sigmoid(self) -> Self {
        self.applied("sigmoid", &[], &|| ((-self).exp() + 1.0).recip())
    }

    /// Its hyperbolic tangent.
    #[must_use]
    pub fn tanh(self) -> Self {
        /// The minimax fit of `(tanh(x)/x - 1) / x²` up to `CROSSOVER`, in rising powers of `x²`.
        const SERIES: [f64; 5] =
            [-0.333_332_819, 0.133_314_42, -0.053_739_695_7, 0.020_639_020_5, -0.005_704_908_91];
        /// Below this, the difference in the formula for large values would cancel.
        const CROSSOVER: f64 = 0.625;

        self.applied("tanh", &[], &|| {
            let (magnitude, square) = (self.abs(), self * self);
            let highest = square * SERIES[4] + SERIES[3];
            let series = SERIES[..3].iter().rfold(highest, |sum, &term| sum * square + term);
            let small = self + self * square * series;
            let large =
                1.0 - 2.0 * ((magnitude * (2.0 * std::f64::consts::LOG2_E)).exp2() + 1.0).recip();
            magnitude.lt(CROSSOVER).select(small, self.lt(0).select(-large, large))
        })
    }

    /// Where this boolean holds, `then`; elsewhere, `otherwise`.
    #[must_use]
    pub fn select(self, then: impl IntoValue<'g>, otherwise: impl IntoValue<'g>) -> Self {
        let otherwise = otherwise.beside(then.into_value(self.builder));
        let then = then.beside(otherwise);
        self.applied("select", &[then, otherwise], &|| {
            self.builder.build(|draft| {
                if draft.ty(self.term) != Type::Bool {
                    return Err(GraphError::Type(format!(
                        "`select` needs a boolean condition, not {}; compare it first",
                        draft.ty(self.term)
                    )));
                }
                let [a, b] = draft.unified(then, otherwise)?;
                let shape = common_shape(common_shape(a.shape, b.shape)?, self.shape())?;
                Ok(Term { expr: draft.graph.exprs.select(self.term.expr, a.expr, b.expr), shape })
            })
        })
    }

    /// It converted to `ty`. Floats round to nearest even; to an integer they truncate, saturating
    /// at i32's limits. Integers narrow by dropping bits. Clamp before converting to a float of 8
    /// bits or fewer, as what overflows one is unspecified.
    #[must_use]
    pub fn cast(self, ty: DataType) -> Self {
        self.builder.value_step(&|ids| Step::Cast(ids.of(self), ty), &|| {
            self.builder.build(|draft| draft.cast(self.term, Type::Data(ty)))
        })
    }

    /// The same bits, read as `ty`, which has the same width.
    #[must_use]
    pub fn bitcast(self, ty: DataType) -> Self {
        self.builder.value_step(&|ids| Step::Bitcast(ids.of(self), ty), &|| {
            self.builder.build(|draft| match draft.ty(self.term) {
                from if from.bits() == ty.bits() => {
                    let expr =
                        draft.graph.exprs.apply(Op::Bitcast, Type::Data(ty), &[self.term.expr]);
                    Ok(Term { expr, ..self.term })
                }
                from => Err(GraphError::Type(format!(
                    "{from} and {ty} differ in width, so no bitcast joins them"
                ))),
            })
        })
    }

    /// A single row, column or scalar, repeated to fill `shape`.
    #[must_use]
    pub fn broadcast(self, shape: [u32; 2]) -> Self {
        self.builder.value_step(&|ids| Step::Broadcast(ids.of(self), shape), &|| {
            self.builder.build(|_| broadcast(self.term, shape))
        })
    }

    /// Lets the caller leave this argument out. An integer's default may use earlier arguments.
    #[must_use]
    pub fn default_to(self, default: impl IntoValue<'g>) -> Self {
        let default = default.beside(self);
        self.applied("default_to", &[default], &|| {
            self.builder.build(|draft| draft.set_default(self.term, draft.own(default)?.expr))
        })
    }

    pub(super) fn ty(self) -> Type {
        self.builder.draft().ty(self.term)
    }

    pub(super) fn unary(self, op: Op) -> Self {
        self.builder.build(|draft| {
            let term = draft.widened(self.term)?;
            let ty = draft.ty(term);
            if ty != Type::F32 && !(ty == Type::F64 && matches!(op, Op::Neg | Op::Abs | Op::Round))
            {
                return Err(GraphError::Type(format!(
                    "{} works on f32, not {ty}; cast the value first",
                    describe(op)
                )));
            }
            Ok(Term { expr: draft.graph.exprs.unary(op, term.expr), ..term })
        })
    }

    pub(super) fn binary(self, op: Op, other: Self) -> Self {
        self.pairwise(op, other, |draft, a, b| draft.graph.exprs.binary(op, a.expr, b.expr))
    }

    pub(super) fn divided(self, by: Self, apply: fn(&mut Arena, ExprId, ExprId) -> ExprId) -> Self {
        self.pairwise(Op::Div, by, |draft, a, b| apply(&mut draft.graph.exprs, a.expr, b.expr))
    }

    /// `apply` on two operands of one type, which must suit `op`.
    fn pairwise(
        self,
        op: Op,
        other: Self,
        apply: impl FnOnce(&mut Draft, Term, Term) -> ExprId,
    ) -> Self {
        self.builder.build(|draft| {
            let [a, b] = draft.unified(self, other)?;
            let ty = draft.ty(a);
            let on_host =
                |term: Term| draft.graph.exprs.facts(term.expr).variance <= Variance::Launch;
            let suits = match op {
                Op::And | Op::Or | Op::Xor => !ty.is_float(),
                Op::Div | Op::Shl | Op::Shr => ty == Type::I32,
                Op::Add | Op::Sub | Op::Mul => ty != Type::Bool,
                _ => ty != Type::Bool && (ty != Type::I64 || on_host(a) && on_host(b)),
            };
            if !suits {
                return Err(GraphError::Type(format!(
                    "{} does not work on {ty}; cast the values first",
                    describe(op)
                )));
            }
            Ok(Term { shape: common_shape(a.shape, b.shape)?, expr: apply(draft, a, b) })
        })
    }
}

impl Draft {
    fn set_default(&mut self, argument: Term, default: ExprId) -> Checked<Term> {
        let (exprs, parameters) = (&self.graph.exprs, Arc::make_mut(&mut self.graph.parameters));
        let is_earlier =
            |&id: &_| !matches!(exprs.get(id), Expr::Parameter(_)) || id < argument.expr;
        let usable = exprs.cone(default).iter().all(is_earlier)
            && exprs.ty(default).is_float() == exprs.ty(argument.expr).is_float();
        let misuse = || {
            let message = "`default_to` gives an argument a constant, or an integer made of earlier arguments";
            GraphError::Usage(message.to_owned())
        };
        let (Expr::Parameter(index), true) = (exprs.get(argument.expr), usable) else {
            return Err(misuse());
        };
        let parameter = parameters[index as usize].clone();
        parameters[index as usize] = match exprs.as_float(default) {
            Some(value) => parameter.with_float_default(value),
            None => {
                parameter.with_default(exprs.at_launch(default, parameters).ok_or_else(misuse)?)
            }
        };
        Ok(argument)
    }

    pub(super) fn literal(&mut self, value: f64, ty: Type) -> Checked<Term> {
        if ty == Type::I32 && !(i32::MIN.into()..=i32::MAX.into()).contains(&value) {
            return Err(GraphError::Type(format!("{value} does not fit an i32; use an i64 value")));
        }
        let exprs = &mut self.graph.exprs;
        let expr =
            if ty.is_float() { exprs.float(ty, value) } else { exprs.integer(ty, value as i64) };
        Ok(Term { expr, shape: [1, 1] })
    }

    pub(super) fn cast(&mut self, term: Term, ty: Type) -> Checked<Term> {
        let from = self.ty(term);
        if from != ty && ty == Type::Data(DataType::E8m0) {
            let message = "nothing rounds to e8m0; work out the exponent, and bitcast it from u8";
            return Err(GraphError::Type(message.to_owned()));
        }
        if from == Type::I64 && ty.is_float() || from.is_float() && ty == Type::I64 {
            return Err(GraphError::Type(format!(
                "{from} does not convert to {ty}; go through i32"
            )));
        }
        Ok(Term { expr: self.graph.exprs.convert(term.expr, ty), ..term })
    }

    pub(super) fn widened(&mut self, term: Term) -> Checked<Term> {
        self.cast(term, self.ty(term).widened())
    }

    /// Both values, in the type that arithmetic on them uses.
    fn unified(&mut self, a: Value<'_>, b: Value<'_>) -> Checked<[Term; 2]> {
        let (a, b) = (self.own(a)?, self.own(b)?);
        if matches!((self.ty(a), self.ty(b)), (Type::I32, Type::I32) | (Type::F32, Type::F32)) {
            return Ok([a, b]);
        }
        let ty = match (self.ty(a).widened(), self.ty(b).widened()) {
            (first, second) if first == second => first,
            (Type::I32, Type::I64) | (Type::I64, Type::I32) => Type::I64,
            _ => {
                return Err(GraphError::Type(format!(
                    "cannot combine {} with {}; cast one of them",
                    self.ty(a),
                    self.ty(b)
                )));
            }
        };
        Ok([self.cast(a, ty)?, self.cast(b, ty)?])
    }
}

fn common_shape(a: Shape, b: Shape) -> Checked<Shape> {
    if (0..2).all(|axis| a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1) {
        return Ok([a[0].max(b[0]), a[1].max(b[1])]);
    }
    Err(GraphError::Shape(format!(
        "cannot combine a {}x{} tile with a {}x{} one; along each axis the sizes must match, or one be 1",
        a[0], a[1], b[0], b[1]
    )))
}

pub(super) fn broadcast(term: Term, shape: Shape) -> Checked<Term> {
    if (0..2).all(|axis| term.shape[axis] == shape[axis] || term.shape[axis] == 1) {
        return Ok(Term { shape, ..term });
    }
    Err(GraphError::Shape(format!(
        "a {}x{} tile cannot fill {}x{}; only a size of 1 repeats",
        term.shape[0], term.shape[1], shape[0], shape[1]
    )))
}

fn describe(op: Op) -> &'static str {
    match op {
        Op::Add | Op::Sub | Op::Mul | Op::Neg => "arithmetic",
        Op::Div => "integer division",
        Op::Rcp => "division",
        Op::Min | Op::Max | Op::Minimum | Op::Maximum => "`min` or `max`",
        Op::And | Op::Or | Op::Xor => "a bit operation",
        Op::Shl | Op::Shr => "a shift",
        Op::Exp | Op::Exp2 => "an exponential",
        Op::Log2 => "a logarithm",
        Op::Sqrt | Op::Rsqrt => "a square root",
        _ if op.is_comparison() => "a comparison",
        _ => "this operation",
    }
}
