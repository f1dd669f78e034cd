//! LDS operations, reduced to what decides their cost.

use std::{fmt, str::FromStr};

use crate::Error;

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// From the LDS to registers.
    Read,
    /// From registers to the LDS.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    Single,
    /// `read2` and `write2`, whose offsets count `stride` elements.
    Pair {
        stride: u8,
    },
    Transposing {
        element_bits: u8,
    },
}

/// An LDS read or write, with its immediate offsets. Parse it from a gfx9 or gfx12 mnemonic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    direction: Direction,
    bytes: u8,
    form: Form,
    offsets: [u16; 2],
}

impl Op {
    /// `ds_read_b32`, the cheapest operation.
    pub const DWORD_READ: Self =
        Self { direction: Direction::Read, bytes: 4, form: Form::Single, offsets: [0, 0] };

    /// A plain read of `bytes` per lane: 1, 2, 4, 8, 12 or 16.
    pub fn read(bytes: u32) -> Result<Self, Error> {
        Self::plain(Direction::Read, bytes)
    }

    /// A plain write of `bytes` per lane: 1, 2, 4, 8, 12 or 16.
    pub fn write(bytes: u32) -> Result<Self, Error> {
        Self::plain(Direction::Write, bytes)
    }

    fn plain(direction: Direction, bytes: u32) -> Result<Self, Error> {
        if !matches!(bytes, 1 | 2 | 4 | 8 | 12 | 16) {
            return Err(Error::Width(bytes));
        }
        Ok(Self { direction, bytes: bytes as u8, form: Form::Single, offsets: [0, 0] })
    }

    /// Sets the immediate `offset`, in bytes. Two-address forms have none, and are unchanged.
    #[must_use]
    pub fn with_offset(self, offset: u16) -> Self {
        if self.is_pair() { self } else { Self { offsets: [offset; 2], ..self } }
    }

    /// Sets `offset0` and `offset1` of a two-address form, as assembly writes them. They start as
    /// 0 and 1. Other forms are unchanged.
    #[must_use]
    pub fn with_offsets(self, offset0: u8, offset1: u8) -> Self {
        let offsets = [offset0.into(), offset1.into()];
        if self.is_pair() { Self { offsets, ..self } } else { self }
    }

    /// Whether it reads or writes.
    pub const fn direction(self) -> Direction {
        self.direction
    }

    /// Bytes that a lane moves at one address.
    pub const fn bytes(self) -> u32 {
        self.bytes as u32
    }

    /// The alignment that its addresses need for full speed.
    pub const fn alignment(self) -> u32 {
        self.bytes().next_power_of_two()
    }

    /// Whether it is a `read2` or `write2` form.
    pub const fn is_pair(self) -> bool {
        matches!(self.form, Form::Pair { .. })
    }

    /// The element size of a transposing read.
    pub(crate) const fn transposed_bits(self) -> Option<u8> {
        match self.form {
            Form::Transposing { element_bits } => Some(element_bits),
            _ => None,
        }
    }

    /// The byte offset of each access. Equal offsets make one access.
    pub(crate) fn accesses(self) -> impl ExactSizeIterator<Item = u32> {
        let scale = match self.form {
            Form::Pair { stride } => self.bytes() * u32::from(stride),
            _ => 1,
        };
        let count = if self.offsets[0] == self.offsets[1] { 1 } else { 2 };
        self.offsets.into_iter().take(count).map(move |offset| u32::from(offset) * scale)
    }

    /// Dwords of registers that it reads or fills.
    pub(crate) const fn dwords(self) -> u32 {
        self.bytes().div_ceil(4) * if self.is_pair() { 2 } else { 1 }
    }

    fn from_mnemonic(name: &str) -> Option<Self> {
        use Direction::{Read, Write};
        let verbs = [("read", Read), ("load", Read), ("write", Write), ("store", Write)];
        let name = name.strip_prefix("ds_")?;
        let (rest, direction) =
            verbs.iter().find_map(|&(verb, way)| Some((name.strip_prefix(verb)?, way)))?;
        let pair = |stride| Form::Pair { stride };
        let transposing = |element_bits| Form::Transposing { element_bits };
        let (bytes, form) = match (direction, rest) {
            (Read, "_u8" | "_i8" | "_u8_d16" | "_i8_d16" | "_u8_d16_hi" | "_i8_d16_hi")
            | (Write, "_b8" | "_b8_d16_hi") => (1, Form::Single),
            (Read, "_u16" | "_i16" | "_u16_d16" | "_u16_d16_hi")
            | (Write, "_b16" | "_b16_d16_hi") => (2, Form::Single),
            (_, "_b32" | "_addtid_b32") => (4, Form::Single),
            (_, "_b64") => (8, Form::Single),
            (_, "_b96") => (12, Form::Single),
            (_, "_b128") => (16, Form::Single),
            (_, "2_b32" | "_2addr_b32") => (4, pair(1)),
            (_, "2_b64" | "_2addr_b64") => (8, pair(1)),
            (_, "2st64_b32" | "_2addr_stride64_b32") => (4, pair(64)),
            (_, "2st64_b64" | "_2addr_stride64_b64") => (8, pair(64)),
            (Read, "_b64_tr_b4" | "_tr4_b64") => (8, transposing(4)),
            (Read, "_b96_tr_b6" | "_tr6_b96") => (12, transposing(6)),
            (Read, "_b64_tr_b8" | "_tr8_b64") => (8, transposing(8)),
            (Read, "_b64_tr_b16") => (8, transposing(16)),
            (Read, "_tr16_b128") => (16, transposing(16)),
            _ => return None,
        };
        Some(Self { direction, bytes, form, offsets: [0, 0] }.with_offsets(0, 1))
    }
}

/// Accepts gfx9 and gfx12 mnemonics alike, in any letter case.
impl FromStr for Op {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim();
        Self::from_mnemonic(name)
            .or_else(|| Self::from_mnemonic(&name.to_ascii_lowercase()))
            .ok_or_else(|| Error::UnknownOpcode(name.to_owned()))
    }
}

/// Prints the gfx9 mnemonic, where there is one.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reads = self.direction == Direction::Read;
        let verb = if reads { "read" } else { "write" };
        let bits = 8 * self.bytes();
        match self.form {
            Form::Single if reads && bits < 32 => write!(f, "ds_read_u{bits}"),
            Form::Single => write!(f, "ds_{verb}_b{bits}"),
            Form::Pair { stride: 1 } => write!(f, "ds_{verb}2_b{bits}"),
            Form::Pair { stride } => write!(f, "ds_{verb}2st{stride}_b{bits}"),
            Form::Transposing { .. } if bits == 128 => f.write_str("ds_load_tr16_b128"),
            Form::Transposing { element_bits } => write!(f, "ds_read_b{bits}_tr_b{element_bits}"),
        }
    }
}
