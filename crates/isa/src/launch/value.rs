//! The typed values that a caller passes to a kernel.

use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use super::LaunchError;

/// The type of a kernel argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ArgType {
    /// A 64-bit device address.
    Pointer,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned 64-bit integer.
    U64,
    /// A single-precision float.
    F32,
    /// A double-precision float.
    F64,
}

impl ArgType {
    /// Its size, which is also its alignment.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::Pointer | Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The integers, or for a float the bit patterns, that it holds.
    pub(super) fn range(self) -> RangeInclusive<i128> {
        match self {
            Self::I32 => i32::MIN.into()..=i32::MAX.into(),
            Self::I64 => i64::MIN.into()..=i64::MAX.into(),
            Self::U32 | Self::F32 => 0..=u32::MAX.into(),
            Self::Pointer | Self::U64 | Self::F64 => 0..=u64::MAX.into(),
        }
    }
}

impl fmt::Display for ArgType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["pointer", "i32", "u32", "i64", "u64", "f32", "f64"][*self as usize])
    }
}

/// A value given for a parameter. An integer also serves for a float parameter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ArgValue {
    /// A device address.
    Pointer(u64),
    /// An integer.
    Int(i128),
    /// A float, rounded to the parameter's type.
    Float(f64),
}

impl ArgValue {
    /// The integer that expressions see: the address, the number or the float's bits.
    pub(super) fn as_type(self, name: &str, ty: ArgType) -> Result<i128, LaunchError> {
        match (self, ty) {
            (Self::Pointer(address), ArgType::Pointer) => Ok(address.into()),
            (Self::Int(value), ArgType::I32 | ArgType::U32 | ArgType::I64 | ArgType::U64) => {
                Ok(value)
            }
            (Self::Int(value), ArgType::F32 | ArgType::F64) => {
                Self::Float(value as f64).as_type(name, ty)
            }
            (Self::Float(value), ArgType::F32)
                if (value as f32).is_finite() || !value.is_finite() =>
            {
                Ok((value as f32).to_bits().into())
            }
            (Self::Float(value), ArgType::F64) => Ok(value.to_bits().into()),
            _ => Err(LaunchError::WrongType { name: name.to_owned(), expected: ty, given: self }),
        }
    }
}

impl fmt::Display for ArgValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pointer(address) => write!(f, "the pointer {address:#x}"),
            Self::Int(value) => write!(f, "the integer {value}"),
            Self::Float(value) => write!(f, "the float {value:?}"),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for ArgValue {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(i32 => Int, u32 => Int, i64 => Int, u64 => Int, f32 => Float, f64 => Float);

/// Values by parameter name: `ArgValues::new().with("m", 512).with_pointer("a", address)`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArgValues(Vec<(String, ArgValue)>);

impl ArgValues {
    /// No values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `name`, replacing any earlier value.
    pub fn set(&mut self, name: &str, value: impl Into<ArgValue>) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, slot)) => *slot = value.into(),
            None => self.0.push((name.to_owned(), value.into())),
        }
    }

    /// These with `name` set.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<ArgValue>) -> Self {
        self.set(name, value);
        self
    }

    /// These with `name` set to a device address.
    #[must_use]
    pub fn with_pointer(self, name: &str, address: u64) -> Self {
        self.with(name, ArgValue::Pointer(address))
    }

    /// The value of `name`.
    pub fn get(&self, name: &str) -> Option<ArgValue> {
        self.iter().find(|&(known, _)| known == name).map(|(_, value)| value)
    }

    /// Every name and value, in the order first set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, ArgValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), *value))
    }
}
