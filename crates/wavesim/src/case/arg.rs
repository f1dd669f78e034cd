//! The entries of `launch.json`'s `args`.

use gpu_arch::DataType;
use serde::{Deserialize, Serialize};

/// One argument of a [`Case`](crate::Case).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Entry", into = "Entry")]
#[non_exhaustive]
pub enum CaseArg {
    /// A buffer that holds this file.
    Buffer(String),
    /// A buffer to compare afterwards: each element must be within `atol + rtol * abs(want)`.
    Output {
        /// The file of expected elements, which also gives the buffer's size.
        expected: String,
        /// The file that the buffer starts as, if not zeros.
        initial: Option<String>,
        /// The elements' type.
        dtype: DataType,
        /// The relative tolerance.
        rtol: f64,
        /// The absolute tolerance.
        atol: f64,
    },
    /// A buffer of this many zero bytes, for results that have no expected value.
    Zeros(u64),
    /// The same, but the kernel may also keep uninitialised values in it.
    Scratch(u64),
    /// The same buffer as the argument at this position.
    SameAs(usize),
    /// A null pointer.
    Null,
    /// An 8-bit integer.
    I8(i8),
    /// A 16-bit integer.
    I16(i16),
    /// A 32-bit integer.
    I32(i32),
    /// A 64-bit integer.
    I64(i64),
    /// A half-precision float.
    F16(f32),
    /// A bfloat16.
    Bf16(f32),
    /// A single-precision float.
    F32(f32),
    /// A double-precision float.
    F64(f64),
    /// A struct passed by value, whose members are aligned as in C.
    Struct(Vec<CaseArg>),
}

impl CaseArg {
    /// A buffer that holds `file`.
    pub fn buffer(file: impl Into<String>) -> Self {
        Self::Buffer(file.into())
    }

    /// A zero-filled buffer that must end up close to `file`.
    pub fn output(file: impl Into<String>, dtype: DataType, rtol: f64, atol: f64) -> Self {
        Self::Output { expected: file.into(), initial: None, dtype, rtol, atol }
    }

    /// Adds the files that it names to `names`.
    pub(super) fn files<'a>(&'a self, names: &mut Vec<&'a String>) {
        match self {
            Self::Buffer(file) => names.push(file),
            Self::Output { expected, initial, .. } => {
                names.extend([expected].into_iter().chain(initial))
            }
            Self::Struct(members) => members.iter().for_each(|member| member.files(names)),
            _ => {}
        }
    }

    /// The size of a scalar or pointer, or the alignment of a struct.
    pub(super) fn alignment(&self) -> usize {
        match self {
            Self::I8(_) => 1,
            Self::I16(_) | Self::F16(_) | Self::Bf16(_) => 2,
            Self::I32(_) | Self::F32(_) => 4,
            Self::Struct(members) => members.iter().map(Self::alignment).max().unwrap_or(1),
            _ => 8,
        }
    }
}

macro_rules! entry {
    ($($key:ident: $ty:ty,)*) => {
        /// An argument as it is written: an object with a few of these keys.
        #[derive(Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields, expecting = r#"an argument such as {"i32": 5}"#)]
        struct Entry {
            $(#[serde(skip_serializing_if = "Option::is_none")] $key: Option<$ty>,)*
        }
    };
}

entry! {
    name: String,
    buffer: String,
    output: String,
    initial: String,
    dtype: DataType,
    rtol: f64,
    atol: f64,
    zeros: u64,
    scratch: u64,
    same_as: usize,
    null: bool,
    i8: i128,
    i16: i128,
    i32: i128,
    i64: i128,
    f16: f32,
    bf16: f32,
    f32: f32,
    f64: f64,
    r#struct: Vec<CaseArg>,
}

impl TryFrom<Entry> for CaseArg {
    type Error = String;

    fn try_from(mut entry: Entry) -> Result<Self, String> {
        // An integer may be written signed or unsigned.
        let integer = |value: i128, bits: u32| match (-1 << (bits - 1)..1 << bits).contains(&value)
        {
            true => Ok(value),
            false => Err(format!("{value} does not fit in {bits} bits")),
        };
        let arg = if let Some(expected) = entry.output.take() {
            let dtype = entry.dtype.take().ok_or("an output needs a `dtype`")?;
            let [rtol, atol] =
                [entry.rtol.take(), entry.atol.take()].map(Option::unwrap_or_default);
            if rtol < 0.0 || atol < 0.0 {
                return Err("`rtol` and `atol` cannot be negative".to_owned());
            }
            Some(Ok(Self::Output { expected, initial: entry.initial.take(), dtype, rtol, atol }))
        } else {
            None.or_else(|| entry.i8.take().map(|n| Ok(Self::I8(integer(n, 8)? as i8))))
                .or_else(|| entry.i16.take().map(|n| Ok(Self::I16(integer(n, 16)? as i16))))
                .or_else(|| entry.i32.take().map(|n| Ok(Self::I32(integer(n, 32)? as i32))))
                .or_else(|| entry.i64.take().map(|n| Ok(Self::I64(integer(n, 64)? as i64))))
                .or_else(|| entry.take_plain().map(Ok))
        };
        match arg {
            Some(arg) if entry == (Entry { name: entry.name.clone(), ..Entry::default() }) => arg,
            Some(_) => Err("an argument has keys that do not go together".to_owned()),
            None => {
                Err("an argument needs a key such as `buffer`, `output`, `i32` or `f32`".to_owned())
            }
        }
    }
}

impl Entry {
    /// Takes out an argument that needs no checking.
    fn take_plain(&mut self) -> Option<CaseArg> {
        (self.buffer.take().map(CaseArg::Buffer))
            .or_else(|| self.zeros.take().map(CaseArg::Zeros))
            .or_else(|| self.scratch.take().map(CaseArg::Scratch))
            .or_else(|| self.same_as.take().map(CaseArg::SameAs))
            .or_else(|| self.null.take_if(|null| *null).map(|_| CaseArg::Null))
            .or_else(|| self.f16.take().map(CaseArg::F16))
            .or_else(|| self.bf16.take().map(CaseArg::Bf16))
            .or_else(|| self.f32.take().map(CaseArg::F32))
            .or_else(|| self.f64.take().map(CaseArg::F64))
            .or_else(|| self.r#struct.take().map(CaseArg::Struct))
    }
}

impl From<CaseArg> for Entry {
    fn from(arg: CaseArg) -> Self {
        let mut entry = Self::default();
        match arg {
            CaseArg::Buffer(file) => entry.buffer = Some(file),
            CaseArg::Output { expected, initial, dtype, rtol, atol } => {
                (entry.output, entry.initial, entry.dtype) = (Some(expected), initial, Some(dtype));
                (entry.rtol, entry.atol) = (Some(rtol), Some(atol));
            }
            CaseArg::Zeros(bytes) => entry.zeros = Some(bytes),
            CaseArg::Scratch(bytes) => entry.scratch = Some(bytes),
            CaseArg::SameAs(position) => entry.same_as = Some(position),
            CaseArg::Null => entry.null = Some(true),
            CaseArg::I8(value) => entry.i8 = Some(value.into()),
            CaseArg::I16(value) => entry.i16 = Some(value.into()),
            CaseArg::I32(value) => entry.i32 = Some(value.into()),
            CaseArg::I64(value) => entry.i64 = Some(value.into()),
            CaseArg::F16(value) => entry.f16 = Some(value),
            CaseArg::Bf16(value) => entry.bf16 = Some(value),
            CaseArg::F32(value) => entry.f32 = Some(value),
            CaseArg::F64(value) => entry.f64 = Some(value),
            CaseArg::Struct(members) => entry.r#struct = Some(members),
        }
        entry
    }
}
