//! An epilogue's value in `f64`, with a bound on what a kernel's rounding may add.

use gpu_arch::DataType;

use super::{Binary, Epilogue, Leaf, Term, Unary};
use crate::{Expected, trial::unit_roundoff};

/// The relative error allowed to a function built from the hardware's 1-ULP `exp` and `rcp`.
const APPROXIMATION: f64 = 8.0 * f32::EPSILON as f64;

impl Epilogue {
    /// The value when the kernel computes in `arithmetic`.
    pub(crate) fn evaluate(
        &self,
        arithmetic: DataType,
        leaf: &dyn Fn(&Leaf) -> Expected,
    ) -> Expected {
        evaluate(self.root(), arithmetic, leaf)
    }

    /// One more product in the same arithmetic.
    pub(crate) fn multiply(left: Expected, right: Expected, arithmetic: DataType) -> Expected {
        rounded(binary(Binary::Multiply, left, right), arithmetic)
    }
}

fn evaluate(term: &Term, arithmetic: DataType, leaf: &dyn Fn(&Leaf) -> Expected) -> Expected {
    let operand = |term| evaluate(term, arithmetic, leaf);
    let exact = match term {
        Term::Number(number) => Expected::new(*number, 0.0),
        Term::Leaf(name) => leaf(name),
        Term::Unary(function @ (Unary::Negate | Unary::Abs | Unary::Relu), x) => {
            unary(*function, operand(x))
        }
        // The curves take an f32.
        Term::Unary(function, x) if arithmetic == DataType::F64 => {
            unary(*function, rounded(operand(x), DataType::F32))
        }
        Term::Unary(function, x) => unary(*function, operand(x)),
        // An f64 cannot hold every product of two i32.
        Term::Binary(Binary::Multiply, left, right) if arithmetic.is_integer() => {
            let [a, b] = [left, right].map(|term| operand(term).value as i32);
            Expected::new(a.wrapping_mul(b).into(), 0.0)
        }
        Term::Binary(operator, left, right) => binary(*operator, operand(left), operand(right)),
    };
    rounded(exact, arithmetic)
}

/// Adds the error of one rounding, unless nothing has been or need be rounded.
fn rounded(Expected { value, error }: Expected, arithmetic: DataType) -> Expected {
    if arithmetic.is_integer() {
        return Expected::new(f64::from(value as i128 as i32), error);
    }
    let single = f64::from(value as f32);
    if arithmetic == DataType::F32 && single.is_infinite() {
        return Expected::new(single, 0.0);
    }
    let is_exact = error == 0.0 && single == value;
    let rounding = if is_exact { 0.0 } else { 2.0 * unit_roundoff(arithmetic) * value.abs() };
    Expected::new(value, error + rounding)
}

fn unary(function: Unary, Expected { value: x, error }: Expected) -> Expected {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    // A bounded curve: its steepest slope, and the size that the approximation is relative to.
    let curve = |value: f64, slope: f64, size: f64| {
        Expected::new(value, slope * error + APPROXIMATION * size + f64::from(f32::MIN_POSITIVE))
    };
    match function {
        Unary::Negate => Expected::new(-x, error),
        Unary::Abs => Expected::new(x.abs(), error),
        Unary::Relu => Expected::new(if x < 0.0 { 0.0 } else { x }, error),
        Unary::Gelu => {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3));
            curve(0.5 * x * (1.0 + inner.tanh()), 1.13, x.abs())
        }
        Unary::Silu => curve(x * sigmoid(x), 1.1, x.abs()),
        Unary::Sigmoid => curve(sigmoid(x), 0.25, sigmoid(x)),
        Unary::Tanh => curve(x.tanh(), 1.0, x.tanh().abs()),
        Unary::Exp => {
            let (relative, subnormal) = ((error + APPROXIMATION).exp_m1(), f32::from_bits(1));
            match x.exp() {
                // Even an f64 epilogue works it out in f32.
                huge if huge > f32::MAX.into() => Expected::new(f64::INFINITY, 0.0),
                value => Expected::new(value, value * relative + f64::from(subnormal)),
            }
        }
    }
}

fn binary(operator: Binary, left: Expected, right: Expected) -> Expected {
    let (a, b) = (left.value, right.value);
    let (value, error) = match operator {
        Binary::Add => (a + b, left.error + right.error),
        Binary::Subtract => (a - b, left.error + right.error),
        Binary::Multiply => (a * b, a.abs() * right.error + left.error * (b.abs() + right.error)),
        Binary::Divide => {
            let quotient = a / b;
            let moved =
                (left.error + quotient.abs() * right.error) / (b.abs() - right.error).max(0.0);
            (quotient, moved + APPROXIMATION * quotient.abs())
        }
        Binary::Min | Binary::Max if a.is_nan() || b.is_nan() => (f64::NAN, 0.0),
        Binary::Min => (a.min(b), left.error.max(right.error)),
        Binary::Max => (a.max(b), left.error.max(right.error)),
    };
    // An infinite operand makes the bound NaN, and leaves nothing to round.
    Expected::new(value, if error.is_nan() { 0.0 } else { error })
}
