//! One element's value, with the range in which every right kernel's value lies.
//!
//! Rounding is monotonic, so an operation on the ends of its operands' ranges bounds its result.
//! Ranges only grow where the graph leaves a kernel free: fused products, the order of sums, and
//! approximate functions.

use std::fmt;

use gpu_arch::{DataType, NumberFormat, Processor};

use crate::expr::{Op, Type};

/// What an element of a buffer holds after a right kernel has run.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Number {
    /// Exactly this integer.
    Integer(i64),
    /// A float from `low` to `high`, or NaN if they are.
    #[non_exhaustive]
    Float {
        /// The result of rounding each operation correctly.
        value: f64,
        /// The least that a kernel may give.
        low: f64,
        /// The most that a kernel may give.
        high: f64,
    },
    /// Anything: it comes from memory that was never set, or from a step that rounding can tip
    /// either way, such as a division by nearly zero.
    Undetermined,
}

use Number::{Float, Integer, Undetermined};

impl Number {
    /// Its likeliest value: NaN if it is undetermined.
    pub fn value(self) -> f64 {
        match self {
            Integer(value) => value as f64,
            Float { value, .. } => value,
            Undetermined => f64::NAN,
        }
    }

    /// Whether a right kernel can give `got`.
    pub fn accepts(self, got: f64) -> bool {
        match self {
            Integer(value) => value as f64 == got,
            Float { low, high, .. } => (low..=high).contains(&got) || low.is_nan() && got.is_nan(),
            Undetermined => true,
        }
    }

    /// Like [`Self::accepts`], and exact for integers too large for an f64.
    pub fn holds(self, got: Self) -> bool {
        if let Integer(_) = self { self == got } else { self.accepts(got.value()) }
    }

    pub(super) fn as_integer(self) -> Option<i64> {
        match self {
            Integer(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn exactly(value: f64) -> Self {
        Float { value, low: value, high: value }
    }

    /// The element of type `ty` that `bits` encode.
    pub(crate) fn decode(bits: u64, ty: DataType, processor: Processor) -> Self {
        if ty.is_integer() {
            return wrapped(bits as i64, Type::Data(ty));
        }
        Self::exactly(held_format(ty, processor).decode(bits))
    }

    /// `value`, in the least range that also holds `others`.
    pub(super) fn spanning(value: f64, others: impl IntoIterator<Item = f64>) -> Self {
        let (mut low, mut high) = (value, value);
        for other in others {
            if other.is_nan() != value.is_nan() {
                return Undetermined;
            }
            (low, high) = (low.min(other), high.max(other));
        }
        if low == f64::NEG_INFINITY && high == f64::INFINITY {
            return Undetermined;
        }
        Float { value, low, high }
    }

    /// A float's value and the ends of its range.
    pub(super) fn points(self) -> Option<[f64; 3]> {
        match self {
            Float { value, low, high } => Some([value, low, high]),
            _ => None,
        }
    }

    /// A monotonic function of a float.
    pub(super) fn map(self, function: impl Fn(f64) -> f64) -> Self {
        self.widen(|x| [function(x)])
    }

    /// Likewise for a function with several possible results, the likeliest first.
    pub(super) fn widen<const N: usize>(self, results: impl Fn(f64) -> [f64; N]) -> Self {
        let Some(points) = self.points() else { return self };
        let results = points.map(results);
        Self::spanning(results[0][0], results.into_iter().flatten())
    }

    fn holds_zero(self) -> bool {
        matches!(self, Float { low, high, .. } if low <= 0.0 && high >= 0.0 && low < high)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Integer(value) => value.fmt(f),
            Float { value, low, high } if low < high => {
                write!(f, "{value:?} ({low:?} to {high:?})")
            }
            Float { value, .. } => write!(f, "{value:?}"),
            Undetermined => f.pad("anything"),
        }
    }
}

/// How elements of `ty` sit in memory and registers. Only the matrix unit drops an xf32's low bits.
pub(super) fn held_format(ty: DataType, processor: Processor) -> NumberFormat {
    if ty == DataType::Xf32 { NumberFormat::F32 } else { ty.format(processor) }
}

/// `op` on its operands, giving a value of type `ty`. Booleans are the integers 0 and 1.
pub(crate) fn apply(op: Op, ty: Type, [a, b, c]: [Number; 3], processor: Processor) -> Number {
    let single = ty == Type::F32;
    match (op, a, b) {
        (Op::Select, Integer(0), _) => c,
        (Op::Select, Integer(_), _) => b,
        (Op::Select, ..) => either(b, c),
        (Op::Convert, ..) => convert(a, ty, processor),
        (Op::And, Integer(0), _) | (Op::And, _, Integer(0)) => Integer(0),
        (_, Integer(a), Integer(b)) => {
            on_integers(op, a, b).map_or(Undetermined, |x| wrapped(x, ty))
        }
        (Op::Lt | Op::Le | Op::Eq | Op::Ne, ..) => compare(op, a, b),
        (Op::Add, ..) => on_corners(a, b, |a, b| [round(a + b, single)]),
        (Op::Sub, ..) => on_corners(a, b, |a, b| [round(a - b, single)]),
        (Op::Mul, ..) => product(a, b, single),
        (Op::Fma, ..) => on_corners(product(a, b, single), c, |a, b| [round(a + b, single)]),
        (Op::Min, ..) => on_corners(a, b, |a, b| [a.min(b)]),
        (Op::Max, ..) => on_corners(a, b, |a, b| [a.max(b)]),
        (Op::Minimum, ..) => on_corners(a, b, |a, b| [if a < b || a.is_nan() { a } else { b }]),
        (Op::Maximum, ..) => on_corners(a, b, |a, b| [if a > b || a.is_nan() { a } else { b }]),
        (Op::RoundToOdd, ..) => a.map(round_to_odd),
        (Op::AnyTie, ..) if a.value().is_nan() => Undetermined,
        (Op::AnyTie, ..) => a.widen(|x| {
            let near = x as f32;
            if near.is_normal() { [near, near.next_down(), near.next_up()] } else { [near; 3] }
                .map(f64::from)
        }),
        (Op::Exp, ..) => a.widen(|x| {
            let near = round(x, true).exp() as f32;
            let (below, above) = (near.next_down().next_down().max(0.0), near.next_up().next_up());
            if near.is_nan() { [near; 3] } else { [near, below, above] }.map(f64::from)
        }),
        (Op::Neg, ..) => a.map(|x| -x),
        (Op::Abs, ..) if a.holds_zero() => a.widen(|x| [x.abs(), 0.0]),
        (Op::Abs, ..) => a.map(f64::abs),
        (Op::Round, ..) => a.map(f64::round_ties_even),
        (Op::Rcp, ..) if a.holds_zero() => Undetermined,
        (Op::Rcp, ..) => approximately(a, f64::recip),
        (Op::Exp2, ..) => approximately(a, f64::exp2),
        (Op::Log2, ..) => approximately(a, f64::log2),
        (Op::Sqrt, ..) => approximately(a, f64::sqrt),
        (Op::Rsqrt, ..) => approximately(a, |x| x.sqrt().recip()),
        _ => Undetermined,
    }
}

fn on_integers(op: Op, a: i64, b: i64) -> Option<i128> {
    let (a, b) = (i128::from(a), i128::from(b));
    Some(match op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        Op::Div if b < 1 => a,
        Op::Div => (a - a.rem_euclid(b)) / b,
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Shl => a << b.rem_euclid(32),
        Op::Shr => a >> b.rem_euclid(32),
        Op::Lt => (a < b).into(),
        Op::Le => (a <= b).into(),
        Op::Eq => (a == b).into(),
        Op::Ne => (a != b).into(),
        _ => return None,
    })
}

pub(super) fn wrapped(value: impl Into<i128>, ty: Type) -> Number {
    Integer(ty.wrap(value.into() as i64))
}

/// The bits of `a`, which has type `from`, read as `ty`. A NaN has many encodings.
pub(super) fn bitcast(a: Number, from: Type, ty: Type, processor: Processor) -> Number {
    let (Type::Data(from), Type::Data(ty)) = (from, ty) else { return Undetermined };
    let bits = match a {
        Integer(value) => value as u64,
        Float { low, high, .. } if low.to_bits() == high.to_bits() && !low.is_nan() => {
            held_format(from, processor).encode(low)
        }
        _ => return Undetermined,
    };
    Number::decode(bits, ty, processor)
}

pub(super) fn round(value: f64, single: bool) -> f64 {
    if single { f64::from(value as f32) } else { value }
}

fn round_to_odd(value: f64) -> f64 {
    let (bits, last_kept) = (value.to_bits(), 1 << 29);
    let lost = bits % last_kept;
    f64::from_bits((bits - lost) | if lost == 0 { 0 } else { last_kept })
}

/// A function that is monotonic in each operand, with one or more possible results.
fn on_corners<const N: usize>(
    a: Number,
    b: Number,
    results: impl Fn(f64, f64) -> [f64; N],
) -> Number {
    let (Some(a), Some(b)) = (a.points(), b.points()) else { return Undetermined };
    let corners = [(1, 1), (1, 2), (2, 1), (2, 2)].map(|(i, j)| results(a[i], b[j]));
    Number::spanning(results(a[0], b[0])[0], corners.into_iter().flatten())
}

/// A product that fuses with a sum is not rounded, so the range holds it both ways.
fn product(a: Number, b: Number, single: bool) -> Number {
    on_corners(a, b, |a, b| {
        let product = a * b;
        let unrounded = match a.mul_add(b, -product) {
            lost if lost > 0.0 => product.next_up(),
            lost if lost < 0.0 => product.next_down(),
            _ => product,
        };
        [round(product, single), unrounded]
    })
}

/// A monotonic function of f32 that is within one unit in the last place, and flushes subnormals.
fn approximately(a: Number, function: fn(f64) -> f64) -> Number {
    let flushed = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
    let results = a.widen(|x| [x as f32, flushed(x as f32)].map(|x| function(x.into())));
    results.widen(|exact| {
        let near = exact as f32;
        let [below, above] =
            if exact.is_normal() { [near.next_down(), near.next_up()] } else { [near; 2] };
        [flushed(near), below, above, flushed(below), flushed(above)].map(f64::from)
    })
}

fn compare(op: Op, a: Number, b: Number) -> Number {
    let (Some([_, a_low, a_high]), Some([_, b_low, b_high])) = (a.points(), b.points()) else {
        return Undetermined;
    };
    let (surely, possibly) = match op {
        Op::Lt => (a_high < b_low, a_low < b_high),
        Op::Le => (a_high <= b_low, a_low <= b_high),
        _ => (a_high == b_low && a_low == b_high, a_low <= b_high && b_low <= a_high),
    };
    if surely == possibly { Integer((surely != (op == Op::Ne)).into()) } else { Undetermined }
}

fn either(a: Number, b: Number) -> Number {
    match (a.points(), b.points()) {
        (Some(a), Some(b)) => Number::spanning(a[0], a.into_iter().chain(b)),
        _ if a == b => a,
        _ => Undetermined,
    }
}

/// What overflows a float of 8 bits or fewer depends on the hardware's mode.
pub(super) fn convert(a: Number, ty: Type, processor: Processor) -> Number {
    let Type::Data(data) = ty else { return Undetermined };
    match a {
        Integer(value) if data.is_integer() => wrapped(value, ty),
        Integer(value) => convert(Number::exactly(value as f64), ty, processor),
        Float { low, high, .. } if data.is_integer() => {
            if low as i32 == high as i32 {
                wrapped(low as i32, ty)
            } else {
                Undetermined
            }
        }
        Float { low, high, .. }
            if data.bits() <= 8
                && (high.max(-low) > data.format(processor).max()
                    || data.bits() < 8 && low.is_nan()) =>
        {
            Undetermined
        }
        _ => a.map(|x| held_format(data, processor).round(x)),
    }
}
