//! The shape of the generated tables, and the terse constructors that keep them small.

use std::ops::Range;

use super::{ImplicitRegisters, Modifier, OpcodeClass, OpcodeFlags, OperandInfo};

/// A start and a length within one of the shared arrays.
///
/// The large tables hold these in place of references. A loader must patch every reference, which
/// would cost each process a millisecond.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part(pub(super) u32, pub(super) u8);

impl Part {
    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.0 as usize..self.0 as usize + usize::from(self.1)
    }
}

/// A processor's opcodes.
pub(super) struct Table {
    /// Indices into the shared rows, sorted by mnemonic.
    pub(super) rows: &'static [u16],
    /// Other names, each with a position in `rows`.
    pub(super) aliases: &'static [(Part, u16)],
    /// A hash table of all those names. An entry counts from 1 through `rows` and then `aliases`,
    /// and an empty one is 0.
    pub(super) slots: &'static [u16],
}

/// A mnemonic, the index of its signature, and its forms.
pub(super) struct Row(pub(super) Part, pub(super) u16, pub(super) Part);

/// What many opcodes have in common.
pub(super) struct Signature {
    pub(super) class: OpcodeClass,
    pub(super) flags: OpcodeFlags,
    pub(super) reads: ImplicitRegisters,
    pub(super) writes: ImplicitRegisters,
    pub(super) operands: &'static [OperandInfo],
    pub(super) modifiers: &'static [Modifier],
}

pub(super) mod prelude {
    pub(in crate::opcodes) use super::{Part, Row, Signature, Table};
    pub(in crate::opcodes) use crate::opcodes::form::{Bits, Form};
    pub(in crate::opcodes) use crate::{
        Codec, DualHalf, Encoding as E, ImplicitRegisters as I, Layout, Modifier as M,
        ModifierField, OpcodeClass as C, OpcodeFlags as P, OperandField, OperandInfo,
        OperandKinds as K, OperandName as N, Processor, Role, ValueType as T,
    };

    pub(in crate::opcodes) const fn operand(
        name: N,
        role: Role,
        kinds: K,
        dwords: u8,
        value_type: T,
        optional: bool,
    ) -> OperandInfo {
        OperandInfo { name, role, kinds, dwords, value_type, optional }
    }

    pub(in crate::opcodes) const fn signature(
        class: C,
        flags: P,
        reads: I,
        writes: I,
        operands: &'static [OperandInfo],
        modifiers: &'static [M],
    ) -> Signature {
        Signature { class, flags, reads, writes, operands, modifiers }
    }

    pub(in crate::opcodes) const fn field(
        index: u8,
        kinds: K,
        dwords: u8,
        codec: Codec,
        bits: Bits,
        [alternate, negate, absolute, sign_extend, high_half]: [Option<u8>; 5],
    ) -> OperandField {
        OperandField {
            index,
            kinds,
            dwords,
            codec,
            bits,
            alternate,
            negate,
            absolute,
            sign_extend,
            high_half,
        }
    }

    pub(in crate::opcodes) const fn modifier(
        modifier: M,
        runs: Part,
        is_signed: bool,
        default: u32,
        entries: u8,
    ) -> ModifierField {
        ModifierField { modifier, runs, is_signed, default, entries }
    }

    pub(in crate::opcodes) const fn layout(
        (encoding, bytes, half): (E, u8, Option<DualHalf>),
        opcode: Bits,
        [base, mask, selectors]: [u128; 3],
        operands: Part,
        modifiers: Part,
    ) -> Layout {
        Layout { encoding, bytes, half, opcode, base, mask, selectors, operands, modifiers }
    }
}
