//! The element types that matrices and tensors hold.

use std::{fmt, str::FromStr};

use crate::{NumberFormat, Processor};

/// An element type. Its bit patterns can depend on the processor: see [`DataType::format`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(try_from = "String", into = "&str"))]
#[non_exhaustive]
pub enum DataType {
    /// IEEE double precision.
    F64,
    /// IEEE single precision.
    F32,
    /// Stored as `F32`; the matrix unit reads only the top 10 bits of the mantissa.
    Xf32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `F32`.
    Bf16,
    /// E4M3: fnuz on gfx942, OCP elsewhere.
    Fp8,
    /// E5M2: fnuz on gfx942, OCP elsewhere.
    Bf8,
    /// OCP E2M3.
    Fp6,
    /// OCP E3M2.
    Bf6,
    /// OCP E2M1.
    Fp4,
    /// An MX block scale: a power of two.
    E8m0,
    /// A signed byte.
    I8,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned byte.
    U8,
    /// A signed 4-bit integer.
    I4,
    /// An unsigned 4-bit integer.
    U4,
}

/// Each type's width and spellings, in the enum's order. The first spelling is printed.
const TYPES: [(DataType, u32, &[&str]); 17] = [
    (DataType::F64, 64, &["f64", "fp64", "float64", "double"]),
    (DataType::F32, 32, &["f32", "fp32", "float32", "float", "single"]),
    (DataType::Xf32, 32, &["xf32", "tf32", "xfloat32"]),
    (DataType::F16, 16, &["f16", "fp16", "float16", "half"]),
    (DataType::Bf16, 16, &["bf16", "bfloat16"]),
    (DataType::Fp8, 8, &["fp8", "f8", "float8", "e4m3"]),
    (DataType::Bf8, 8, &["bf8", "bfloat8", "e5m2"]),
    (DataType::Fp6, 6, &["fp6", "f6", "float6", "e2m3"]),
    (DataType::Bf6, 6, &["bf6", "bfloat6", "e3m2"]),
    (DataType::Fp4, 4, &["fp4", "f4", "float4", "e2m1"]),
    (DataType::E8m0, 8, &["e8m0"]),
    (DataType::I8, 8, &["i8", "int8"]),
    (DataType::I32, 32, &["i32", "int32", "int"]),
    (DataType::I64, 64, &["i64", "int64"]),
    (DataType::U8, 8, &["u8", "uint8"]),
    (DataType::I4, 4, &["int4", "i4"]),
    (DataType::U4, 4, &["uint4", "u4"]),
];

impl DataType {
    /// Every type, with the floats first and widest first.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        TYPES.iter().map(|row| row.0)
    }

    /// The width of one element. Narrow elements are packed densely, lowest bits first.
    pub const fn bits(self) -> u32 {
        TYPES[self as usize].1
    }

    /// Its name on the command line and in files, such as `bf16`.
    pub const fn name(self) -> &'static str {
        TYPES[self as usize].2[0]
    }

    /// Whether it holds whole numbers.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I4 | Self::I8 | Self::I32 | Self::I64) || self.is_unsigned()
    }

    /// Whether it holds whole numbers from zero up.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U4 | Self::U8)
    }

    /// The type in which products of this type are summed.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F64 | Self::I64 => self,
            _ if self.is_integer() => Self::I32,
            _ => Self::F32,
        }
    }

    /// What its bits mean on `processor`.
    pub const fn format(self, processor: Processor) -> NumberFormat {
        let fnuz = matches!(processor, Processor::Gfx942);
        match self {
            Self::F64 => NumberFormat::F64,
            Self::F32 => NumberFormat::F32,
            Self::Xf32 => NumberFormat::XF32,
            Self::F16 => NumberFormat::F16,
            Self::Bf16 => NumberFormat::BF16,
            Self::Fp8 if fnuz => NumberFormat::E4M3_FNUZ,
            Self::Fp8 => NumberFormat::E4M3,
            Self::Bf8 if fnuz => NumberFormat::E5M2_FNUZ,
            Self::Bf8 => NumberFormat::E5M2,
            Self::Fp6 => NumberFormat::E2M3,
            Self::Bf6 => NumberFormat::E3M2,
            Self::Fp4 => NumberFormat::E2M1,
            Self::E8m0 => NumberFormat::E8M0,
            Self::I4 | Self::I8 | Self::I32 | Self::I64 => NumberFormat::integer(self.bits()),
            Self::U4 | Self::U8 => NumberFormat::unsigned(self.bits()),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Accepts `f16`, `FP16`, `half`, `float16` and the like, in any letter case.
impl FromStr for DataType {
    type Err = UnknownDataType;

    fn from_str(text: &str) -> Result<Self, UnknownDataType> {
        let text = text.trim();
        TYPES
            .iter()
            .find(|(_, _, names)| names.iter().any(|name| name.eq_ignore_ascii_case(text)))
            .map(|row| row.0)
            .ok_or_else(|| UnknownDataType(text.to_owned()))
    }
}

impl TryFrom<String> for DataType {
    type Error = UnknownDataType;

    fn try_from(text: String) -> Result<Self, UnknownDataType> {
        text.parse()
    }
}

impl From<DataType> for &str {
    fn from(data_type: DataType) -> Self {
        data_type.name()
    }
}

/// No element type has this name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown type `{0}`; use one of {names}", names = TYPES.map(|row| row.2[0]).join(", "))]
pub struct UnknownDataType(String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_widths_belong_to_their_type() {
        for data_type in DataType::all() {
            assert_eq!(data_type.name().parse(), Ok(data_type));
            assert_eq!(data_type.bits(), data_type.format(Processor::Gfx950).bits());
        }
    }

    #[test]
    fn common_spellings_parse() {
        assert_eq!(" Half".parse(), Ok(DataType::F16));
        assert_eq!("FP16".parse(), Ok(DataType::F16));
        assert_eq!("BFloat16".parse(), Ok(DataType::Bf16));
        assert!("f17".parse::<DataType>().unwrap_err().to_string().contains("f16, bf16"));
    }
}
