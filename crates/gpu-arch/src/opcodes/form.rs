//! Where the parts of an instruction lie in its machine code.
//!
//! An instruction of up to 16 bytes is handled as one little-endian `u128`, called its word.

use super::{Encoding, Modifier, OperandKinds, generated, table::Part};
use crate::Codec;

/// One way to encode an opcode. An opcode has a form for each encoding, and for each choice that
/// changes its operands: `offen`, a scalar base, an atomic's return, a matrix format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form(pub(super) u16, pub(super) u16);

impl Form {
    /// Its fields.
    #[inline]
    pub fn layout(self) -> &'static Layout {
        &generated::LAYOUTS[usize::from(self.0)]
    }

    /// The encoding that it belongs to.
    #[inline]
    pub fn encoding(self) -> Encoding {
        self.layout().encoding
    }

    /// Its word, with every operand field zero and every modifier at its default or pinned value.
    #[inline]
    pub fn word(self) -> u128 {
        let layout = self.layout();
        layout.base | layout.opcode.place(self.1.into())
    }

    /// Whether `word` starts with an instruction of this form.
    #[inline]
    pub fn matches(self, word: u128) -> bool {
        (word ^ self.word()) & self.layout().mask == 0
    }
}

/// The fields of a form.
#[derive(Debug)]
#[non_exhaustive]
pub struct Layout {
    /// The encoding that it belongs to.
    pub encoding: Encoding,
    /// Its size, without a literal.
    pub bytes: u8,
    /// The half of a VOPD word that it fills.
    pub half: Option<DualHalf>,
    /// The opcode field.
    pub opcode: Bits,
    pub(super) base: u128,
    /// The bits that identify the form.
    pub mask: u128,
    /// Modifier bits that the form pins to their values in [`Form::word`].
    pub selectors: u128,
    pub(super) operands: Part,
    pub(super) modifiers: Part,
}

impl Layout {
    /// Its operands, in printed order.
    #[inline]
    pub fn operands(&self) -> &'static [OperandField] {
        &generated::OPERAND_FIELDS[self.operands.range()]
    }

    /// Its modifiers, in printed order.
    #[inline]
    pub fn modifiers(&self) -> &'static [ModifierField] {
        &generated::MODIFIER_FIELDS[self.modifiers.range()]
    }

    /// The field of a modifier, if the form has it.
    #[inline]
    pub fn modifier(&self, modifier: Modifier) -> Option<&'static ModifierField> {
        self.modifiers().iter().find(|field| field.modifier == modifier)
    }
}

/// A half of a dual-issue instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DualHalf {
    /// The first half of VOPD.
    X,
    /// The second half of VOPD.
    Y,
    /// The first half of VOPD3.
    WideX,
    /// The second half of VOPD3.
    WideY,
}

/// Adjacent bits of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bits(pub(super) u8, pub(super) u8);

impl Bits {
    /// How many there are.
    #[inline]
    pub const fn width(self) -> u32 {
        self.1 as u32
    }

    /// A word with the low bits of `value` here, and zero elsewhere.
    #[inline]
    pub const fn place(self, value: u32) -> u128 {
        ((value & self.largest()) as u128) << self.0
    }

    /// The value here in `word`.
    #[inline]
    pub const fn get(self, word: u128) -> u32 {
        (word >> self.0) as u32 & self.largest()
    }

    /// The largest value that fits.
    #[inline]
    pub const fn largest(self) -> u32 {
        (1 << self.1) - 1
    }
}

/// Where a form keeps an operand.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OperandField {
    /// Its position in [`Opcode::operands`](super::Opcode::operands).
    pub index: u8,
    /// What may stand there in this form.
    pub kinds: OperandKinds,
    /// The registers that it spans in this form, unless `dmask` or an image decides.
    pub dwords: u8,
    /// How the field holds it.
    pub codec: Codec,
    /// The field.
    pub bits: Bits,
    /// The bit that selects AGPRs or, under SDWA, a scalar source. Operands may share it.
    pub alternate: Option<u8>,
    /// The bit that negates it.
    pub negate: Option<u8>,
    /// The bit that takes its absolute value.
    pub absolute: Option<u8>,
    /// The bit that sign-extends it.
    pub sign_extend: Option<u8>,
    /// The bit that picks the high half of a VGPR, as in `v1.h`. If it lies within the field, only
    /// the first 128 VGPRs can be named.
    pub high_half: Option<u8>,
}

/// Where a form keeps a modifier.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ModifierField {
    /// The modifier.
    pub modifier: Modifier,
    pub(super) runs: Part,
    /// Whether its value may be negative.
    pub is_signed: bool,
    /// Its value when it is not written.
    pub default: u32,
    /// The length of its list, such as 3 for `op_sel:[0,0,1]`, or 0 if it is no list of bits.
    pub entries: u8,
}

impl ModifierField {
    /// Its runs of bits, each with the bit of the value at which it starts.
    #[inline]
    fn runs(&self) -> impl Iterator<Item = &'static (u8, Bits)> {
        generated::RUNS[self.runs.range()].iter()
    }

    /// A word with `value` in this field. Bits of `value` that the field lacks are lost.
    #[inline]
    pub fn place(&self, value: i64) -> u128 {
        self.runs().fold(0, |word, &(first, bits)| word | bits.place((value >> first) as u32))
    }

    /// The value of this field in `word`.
    #[inline]
    pub fn get(&self, word: u128) -> i64 {
        let parts = self.runs().map(|&(first, bits)| i64::from(bits.get(word)) << first);
        let value = parts.sum();
        if !self.is_signed {
            return value;
        }
        let unused = 64 - self.runs().map(|(_, bits)| bits.width()).sum::<u32>();
        value << unused >> unused
    }

    /// The least and greatest values that it holds.
    #[inline]
    pub fn range(&self) -> std::ops::RangeInclusive<i64> {
        let all = self.runs().map(|&(first, bits)| i64::from(bits.largest()) << first).sum::<i64>();
        if self.is_signed { !(all >> 1)..=all >> 1 } else { 0..=all }
    }

    /// Whether the field can hold `value`.
    #[inline]
    pub fn holds(&self, value: i64) -> bool {
        self.get(self.place(value)) == value
    }
}
