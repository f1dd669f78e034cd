//! The bits of an instruction that the hardware does not look at.
//!
//! LLVM's assembler gives them one value and its disassembler often insists on it, but other
//! assemblers leave other values there. Modifier bits that an opcode lacks are not among them, unless
//! they belong to an absent operand: the manuals do not say that those have no effect.

use gpu_arch::{DualHalf, Encoding, Layout, Opcode, OpcodeClass, OpcodeFlags, Role};

const fn bits(high: u32, low: u32) -> u128 {
    (2 << high) - (1 << low)
}

/// The fields of VOP3's three sources, each with its bits of `op_sel`, `op_sel_hi`, `abs` and `neg`.
const SOURCES: [(u128, u128); 3] = [
    (bits(40, 32), 1 << 8 | 1 << 11 | 1 << 61),
    (bits(49, 41), 1 << 9 | 1 << 12 | 1 << 62),
    (bits(58, 50), 1 << 10 | 1 << 13 | 1 << 63),
];

/// The bits of the layout's mask that may have any value.
pub(super) fn unused_bits(opcode: Opcode, layout: &Layout) -> u128 {
    let fields = match opcode.class() {
        // The prefix that loads the scales has no destination and no third source.
        OpcodeClass::Matrix if layout.bytes == 16 => bits(7, 0) | bits(14, 13) | bits(58, 50),
        OpcodeClass::Matrix => 0,
        class if class.is_vector_alu() && layout.encoding == Encoding::E64 => {
            let absent = SOURCES.iter().filter(|(field, _)| layout.mask & field == *field);
            let writes_only_exec = opcode.is(OpcodeFlags::CMPX)
                && opcode.operands().iter().all(|operand| operand.role == Role::Src);
            absent.fold(0, |all, (field, modifiers)| all | field | modifiers)
                | if writes_only_exec { bits(7, 0) } else { 0 }
        }
        // A move has no second source.
        _ if layout.half == Some(DualHalf::X) => bits(16, 9),
        _ if layout.half == Some(DualHalf::Y) => bits(48, 41),
        OpcodeClass::Lds => bits(63, 32),
        OpcodeClass::Buffer if layout.bytes == 8 => bits(47, 32),
        OpcodeClass::Buffer => bits(71, 64),
        OpcodeClass::Flat | OpcodeClass::Global | OpcodeClass::Scratch if layout.bytes == 8 => {
            bits(47, 40) | bits(63, 56)
        }
        OpcodeClass::Flat | OpcodeClass::Global | OpcodeClass::Scratch => {
            bits(39, 32) | bits(62, 55)
        }
        OpcodeClass::Tensor => bits(2, 0) | bits(25, 22) | bits(63, 56),
        OpcodeClass::ScalarControl if layout.operands().is_empty() => bits(15, 0),
        _ => 0,
    };
    fields & layout.mask & !layout.opcode.place(u32::MAX)
}
