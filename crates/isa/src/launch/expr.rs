//! Integer expressions that the host evaluates at launch.

use std::{fmt, ops};

use serde::{Deserialize, Serialize};

use super::LaunchError;

/// An operation on two [`LaunchExpr`]s. Comparisons give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LaunchOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`, rounded down.
    Div,
    /// `a / b`, rounded up.
    DivCeil,
    /// What `Div` leaves over.
    Rem,
    /// The smaller.
    Min,
    /// The larger.
    Max,
    /// `a << b`.
    Shl,
    /// `a >> b`, keeping the sign.
    Shr,
    /// `a & b`.
    And,
    /// `a | b`.
    Or,
    /// `a ^ b`.
    Xor,
    /// `a == b`.
    Eq,
    /// `a != b`.
    Ne,
    /// `a < b`.
    Lt,
    /// `a <= b`.
    Le,
    /// `a > b`.
    Gt,
    /// `a >= b`.
    Ge,
}

impl LaunchOp {
    /// The result, unless it overflows or divides by zero.
    fn apply(self, a: i128, b: i128) -> Option<i128> {
        let floor =
            |a: i128| Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)));
        let shift = u32::try_from(b).ok();
        match self {
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::Div => floor(a),
            Self::DivCeil => floor(a.checked_neg()?)?.checked_neg(),
            Self::Rem => a.checked_sub(floor(a)?.checked_mul(b)?),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Shl => a.checked_mul(2_i128.checked_pow(shift?)?),
            Self::Shr => Some(a >> shift?.min(127)),
            Self::And => Some(a & b),
            Self::Or => Some(a | b),
            Self::Xor => Some(a ^ b),
            Self::Eq => Some((a == b).into()),
            Self::Ne => Some((a != b).into()),
            Self::Lt => Some((a < b).into()),
            Self::Le => Some((a <= b).into()),
            Self::Gt => Some((a > b).into()),
            Self::Ge => Some((a >= b).into()),
        }
    }

    fn symbol(self) -> &'static str {
        const SYMBOLS: [&str; 19] = [
            "+", "-", "*", "/", "ceil_div", "%", "min", "max", "<<", ">>", "&", "|", "^", "==",
            "!=", "<", "<=", ">", ">=",
        ];
        SYMBOLS[self as usize]
    }
}

/// An integer expression over named values, evaluated in 128 bits with overflow an error.
///
/// Rust's arithmetic and bit operators build one: `LaunchExpr::arg("m").div_ceil(128) * 2`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LaunchExpr {
    /// A constant.
    Const(i64),
    /// A parameter or an earlier derived value. A pointer is its address, a float its bits.
    Arg(String),
    /// An operation on two values.
    Binary(LaunchOp, Box<Self>, Box<Self>),
    /// The second value if the first is not zero, else the third. Only that one is evaluated.
    Select(Box<Self>, Box<Self>, Box<Self>),
    /// The number of bits needed to write a value that is not negative: 0 for 0, 3 for 4 to 7.
    BitLength(Box<Self>),
}

impl LaunchExpr {
    /// The value called `name`.
    pub fn arg(name: impl Into<String>) -> Self {
        Self::Arg(name.into())
    }

    /// `op` applied to this and `other`.
    pub fn binary(self, op: LaunchOp, other: impl Into<Self>) -> Self {
        Self::Binary(op, Box::new(self), Box::new(other.into()))
    }

    /// This divided by `other`, rounded up.
    pub fn div_ceil(self, other: impl Into<Self>) -> Self {
        self.binary(LaunchOp::DivCeil, other)
    }

    /// The smaller of this and `other`.
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.binary(LaunchOp::Min, other)
    }

    /// The larger of this and `other`.
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.binary(LaunchOp::Max, other)
    }

    /// `then` if this is not zero, else `otherwise`.
    pub fn select(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        Self::Select(Box::new(self), Box::new(then.into()), Box::new(otherwise.into()))
    }

    /// The number of bits needed to write this.
    pub fn bit_length(self) -> Self {
        Self::BitLength(Box::new(self))
    }

    /// Its value, with `lookup` giving those of names.
    pub fn evaluate(&self, lookup: &dyn Fn(&str) -> Option<i128>) -> Result<i128, LaunchError> {
        let undefined = || LaunchError::Arithmetic(self.to_string());
        match self {
            Self::Const(value) => Ok((*value).into()),
            Self::Arg(name) => lookup(name).ok_or_else(|| LaunchError::Missing(name.clone())),
            Self::Binary(op, a, b) => {
                op.apply(a.evaluate(lookup)?, b.evaluate(lookup)?).ok_or_else(undefined)
            }
            Self::Select(condition, then, otherwise) => match condition.evaluate(lookup)? {
                0 => otherwise.evaluate(lookup),
                _ => then.evaluate(lookup),
            },
            Self::BitLength(value) => {
                let value = u128::try_from(value.evaluate(lookup)?).map_err(|_| undefined())?;
                Ok((u128::BITS - value.leading_zeros()).into())
            }
        }
    }
}

impl Default for LaunchExpr {
    fn default() -> Self {
        Self::Const(0)
    }
}

impl fmt::Display for LaunchExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(value) => write!(f, "{value}"),
            Self::Arg(name) => f.write_str(name),
            Self::Binary(op @ (LaunchOp::DivCeil | LaunchOp::Min | LaunchOp::Max), a, b) => {
                write!(f, "{}({a}, {b})", op.symbol())
            }
            Self::Binary(op, a, b) => write!(f, "({a} {} {b})", op.symbol()),
            Self::Select(condition, a, b) => write!(f, "({condition} ? {a} : {b})"),
            Self::BitLength(value) => write!(f, "bit_length({value})"),
        }
    }
}

impl From<&str> for LaunchExpr {
    fn from(name: &str) -> Self {
        Self::arg(name)
    }
}

macro_rules! constants {
    ($($integer:ty),*) => {$(
        impl From<$integer> for LaunchExpr {
            fn from(value: $integer) -> Self {
                Self::Const(value.into())
            }
        }
    )*};
}

constants!(i32, u32, i64);

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<T: Into<LaunchExpr>> ops::$trait<T> for LaunchExpr {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(LaunchOp::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, Shl shl Shl, Shr shr Shr,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor,
}
