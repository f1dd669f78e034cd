//! Where a tile's bytes lie in the LDS.

use std::fmt;

/// A padded or swizzled arrangement of a tile's rows:
///
/// `address = row * row_bytes + row / pad_every * pad + (byte ^ ((row >> shift & mask) * unit))`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Layout {
    /// Bytes of data in a row.
    pub row_bytes: u32,
    /// Unused bytes after every `pad_every` rows. Zero means no padding.
    pub pad: u32,
    /// Rows between paddings, at least 1.
    pub pad_every: u32,
    /// The lowest bit of the row that steers the swizzle.
    pub shift: u32,
    /// One less than a power of two. Zero means no swizzle.
    pub mask: u32,
    /// Bytes that the swizzle moves together: a power of two.
    pub unit: u32,
}

impl Layout {
    /// Rows end to end.
    pub const fn plain(row_bytes: u32) -> Self {
        Self { row_bytes, pad: 0, pad_every: 1, shift: 0, mask: 0, unit: 1 }
    }

    /// The address of byte `byte` of row `row`.
    pub const fn address(&self, row: u32, byte: u32) -> u32 {
        row * self.row_bytes
            + row / self.pad_every * self.pad
            + (byte ^ (((row >> self.shift) & self.mask) * self.unit))
    }

    /// Bytes that `rows` rows take. No padding follows the last.
    pub const fn bytes(&self, rows: u32) -> u32 {
        rows * self.row_bytes + rows.saturating_sub(1) / self.pad_every * self.pad
    }

    /// Rows after which the arrangement repeats. Accesses a multiple of this apart differ by a
    /// constant, which an immediate offset can hold.
    pub const fn period(&self) -> u32 {
        let swizzle = (self.mask + 1) << self.shift;
        self.pad_every / gcd(self.pad_every, swizzle) * swizzle
    }
}

pub(crate) const fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Prints the address as a C expression in `row` and `byte`.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { row_bytes, pad, pad_every, shift, mask, unit } = *self;
        match (pad, pad_every) {
            (0, _) | (_, 1) => write!(f, "{}*row", row_bytes + pad)?,
            _ => write!(f, "{row_bytes}*row + {pad}*(row/{pad_every})")?,
        }
        match (mask, shift) {
            (0, _) => write!(f, " + byte"),
            (_, 0) => write!(f, " + (byte ^ {unit}*(row&{mask}))"),
            _ => write!(f, " + (byte ^ {unit}*((row>>{shift})&{mask}))"),
        }
    }
}
