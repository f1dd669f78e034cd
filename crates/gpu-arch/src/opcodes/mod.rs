//! Every instruction of every processor: its operands, its properties and its machine encodings.
//!
//! `cargo xtask opcodes` derives the rows from LLVM.

mod encoding;
mod form;
#[rustfmt::skip]
mod generated;
mod modifier;
mod operand;
mod properties;
mod table;

use std::fmt;

pub use encoding::Encoding;
pub use form::{Bits, DualHalf, Form, Layout, ModifierField, OperandField};
pub use modifier::Modifier;
pub use operand::{OperandInfo, OperandKinds, OperandName, Role, ValueType};
pub use properties::{ImplicitRegisters, OpcodeClass, OpcodeFlags};

use self::table::{Row, Signature};
use crate::{Processor, probe_sequence};

/// One mnemonic of one processor, whatever its encoding (`v_add_f32`, not `v_add_f32_e64`).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Opcode {
    processor: Processor,
    index: u16,
    /// Its row's signature, kept here because schedulers ask for class and flags all the time.
    signature: u16,
}

impl Processor {
    /// The opcode with this lower-case mnemonic, or one of LLVM's aliases for it.
    pub fn opcode(self, mnemonic: &str) -> Option<Opcode> {
        let table = generated::table(self);
        let slots = probe_sequence(mnemonic, table.slots.len()).map(|slot| table.slots[slot]);
        slots.map_while(|entry| entry.checked_sub(1)).find_map(|position| {
            let (name, index) = match table.rows.get(usize::from(position)) {
                Some(&row) => (generated::ROWS[usize::from(row)].0, position),
                None => table.aliases[usize::from(position) - table.rows.len()],
            };
            (generated::NAMES[name.range()] == *mnemonic).then(|| Opcode::at(self, index))
        })
    }

    /// All its opcodes, in alphabetical order.
    pub fn opcodes(self) -> impl ExactSizeIterator<Item = Opcode> + Clone {
        (0..generated::table(self).rows.len() as u16).map(move |index| Opcode::at(self, index))
    }
}

impl Opcode {
    fn at(processor: Processor, index: u16) -> Self {
        let unsigned = Self { processor, index, signature: 0 };
        Self { signature: unsigned.row().1, ..unsigned }
    }

    #[inline]
    fn row(self) -> &'static Row {
        &generated::ROWS[usize::from(generated::table(self.processor).rows[self.index()])]
    }

    #[inline]
    fn signature(self) -> &'static Signature {
        &generated::SIGNATURES[usize::from(self.signature)]
    }

    /// The processor it belongs to.
    pub const fn processor(self) -> Processor {
        self.processor
    }

    /// Its position in [`Processor::opcodes`], for keying side tables.
    pub const fn index(self) -> usize {
        self.index as usize
    }

    /// The name that LLVM prints on this processor, without an encoding suffix.
    #[inline]
    pub fn mnemonic(self) -> &'static str {
        &generated::NAMES[self.row().0.range()]
    }

    /// The unit that executes it.
    #[inline]
    pub fn class(self) -> OpcodeClass {
        self.signature().class
    }

    /// Its properties.
    #[inline]
    pub fn flags(self) -> OpcodeFlags {
        self.signature().flags
    }

    /// Whether it has all of `flags`.
    #[inline]
    pub fn is(self, flags: OpcodeFlags) -> bool {
        self.flags().contains(flags)
    }

    /// Its operands in printed order, with every kind that some encoding accepts.
    #[inline]
    pub fn operands(self) -> &'static [OperandInfo] {
        self.signature().operands
    }

    /// The position of an operand in [`operands`](Self::operands).
    pub fn operand_index(self, name: OperandName) -> Option<usize> {
        self.operands().iter().position(|operand| operand.name == name)
    }

    /// Registers that it reads without naming them.
    #[inline]
    pub fn implicit_reads(self) -> ImplicitRegisters {
        self.signature().reads
    }

    /// Registers that it writes without naming them.
    #[inline]
    pub fn implicit_writes(self) -> ImplicitRegisters {
        self.signature().writes
    }

    /// The modifiers that some form of it has, in printed order.
    pub fn modifiers(self) -> &'static [Modifier] {
        self.signature().modifiers
    }

    /// A modifier's field in the first form that has it, for its default, range and list length.
    pub fn modifier(self, modifier: Modifier) -> Option<&'static ModifierField> {
        self.forms().iter().find_map(|form| form.layout().modifier(modifier))
    }

    /// Its machine forms, in the order that an assembler tries them.
    pub fn forms(self) -> &'static [Form] {
        &generated::FORMS[self.row().2.range()]
    }

    /// The encoding of each of its forms.
    pub fn encodings(self) -> impl Iterator<Item = Encoding> {
        self.forms().iter().map(|form| form.encoding())
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.mnemonic())
    }
}

impl fmt::Debug for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.mnemonic())
    }
}

/// Defines a small set of named bits.
macro_rules! bit_set {
    ($(#[$doc:meta])* $name:ident($bits:ty) { $($(#[$member_doc:meta])* $member:ident = $bit:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub(super) $bits);

        impl $name {
            /// The empty set.
            pub const NONE: Self = Self(0);
            $($(#[$member_doc])* pub const $member: Self = Self(1 << $bit);)*

            /// The members of both sets.
            pub const fn union(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }

            /// Whether it has every member of `other`.
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            /// Whether it has any member of `other`.
            pub const fn intersects(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }

            /// Whether it has no member.
            pub const fn is_empty(self) -> bool {
                self.0 == 0
            }
        }

        impl std::ops::BitOr for $name {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                self.union(other)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let members = [$((Self::$member, stringify!($member))),*];
                let present = members.iter().filter(|(member, _)| self.contains(*member));
                f.write_str(&present.map(|(_, name)| *name).collect::<Vec<_>>().join(" | "))
            }
        }
    };
}
use bit_set;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mnemonic_finds_its_own_row() {
        for opcode in Processor::ALL.iter().flat_map(|processor| processor.opcodes()) {
            assert_eq!(opcode.processor().opcode(opcode.mnemonic()), Some(opcode));
        }
        assert_eq!(Processor::Gfx908.opcode("v_mov_b64"), None);
    }

    #[test]
    fn earlier_spellings_resolve() {
        let name = |processor: Processor, alias| processor.opcode(alias).map(Opcode::mnemonic);
        assert_eq!(name(Processor::Gfx1201, "ds_read_b128"), Some("ds_load_b128"));
        assert_eq!(name(Processor::Gfx1250, "s_add_u32"), Some("s_add_co_u32"));
        assert_eq!(
            name(Processor::Gfx942, "v_mfma_f32_32x32x8f16"),
            Some("v_mfma_f32_32x32x8_f16")
        );
    }

    /// The expectations are the CDNA3 manual's.
    #[test]
    fn roles_and_implicit_registers_are_the_manuals() {
        let opcode = |mnemonic| Processor::Gfx942.opcode(mnemonic).unwrap();
        let roles =
            |mnemonic| opcode(mnemonic).operands().iter().map(|info| info.role).collect::<Vec<_>>();
        assert_eq!(roles("v_fmac_f32"), [Role::InOut, Role::Src, Role::Src]);
        assert_eq!(roles("v_add_co_u32"), [Role::Dst, Role::Dst, Role::Src, Role::Src]);
        assert_eq!(roles("s_cmpk_eq_u32"), [Role::Src, Role::Src]);
        assert_eq!(roles("s_cmov_b32"), [Role::InOut, Role::Src]);
        assert_eq!(opcode("s_addc_u32").implicit_reads(), ImplicitRegisters::SCC);
        assert_eq!(opcode("s_mul_i32").implicit_writes(), ImplicitRegisters::NONE);
        assert_eq!(opcode("ds_read_b32").implicit_reads(), ImplicitRegisters::EXEC);
        assert_eq!(opcode("v_cmpx_eq_u32").implicit_writes(), ImplicitRegisters::EXEC);
        assert_eq!(
            opcode("global_load_dword").modifier(Modifier::Offset).unwrap().range(),
            -4096..=4095
        );
    }
}
