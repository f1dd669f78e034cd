//! The words of AMDGPU assembly, shared by the printer and the parser.

#[rustfmt::skip]
pub(crate) mod immediates;
#[rustfmt::skip]
pub(crate) mod modifiers;

use gpu_arch::{OperandInfo, Role, ValueType};

use crate::{Instruction, Register, RegisterKind};

/// What precedes the target id in `.amdgcn_target` and in the metadata.
pub(crate) const TRIPLE: &str = "amdgcn-amd-amdhsa--";

/// The prefixes of numbered registers. `acc` comes before `a`, which it starts with.
pub(crate) const REGISTER_PREFIXES: [(&str, RegisterKind); 5] = [
    ("v", RegisterKind::Vector),
    ("s", RegisterKind::Scalar),
    ("acc", RegisterKind::Accumulator),
    ("a", RegisterKind::Accumulator),
    ("ttmp", RegisterKind::Trap),
];

pub(crate) fn is_symbol_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

/// Whether `name` can stand in assembly as a kernel's name: a letter or `_`, then letters, digits,
/// `_`, `.` and `$`. The printer escapes other names.
pub fn is_symbol(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.bytes().all(is_symbol_byte)
}

/// The special register with this lower-case name, with or without `src_`.
pub(crate) fn special_register(name: &str) -> Option<Register> {
    let named = |known: &str| known == name || known.strip_prefix("src_") == Some(name);
    let mut operands = Register::SPECIAL.iter().filter(|(_, register)| *register != Register::MODE);
    operands.find(|(known, _)| named(known)).map(|&(_, register)| register)
}

/// The kind and index of a lower-case name such as `v12`. An index too large to read saturates.
pub(crate) fn numbered_register(name: &str) -> Option<(RegisterKind, u32)> {
    REGISTER_PREFIXES.iter().find_map(|&(prefix, kind)| {
        let digits = name.strip_prefix(prefix)?;
        let numeric = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        numeric.then(|| (kind, digits.parse().unwrap_or(u32::MAX)))
    })
}

/// The position of `word` among `words`, in any letter case.
pub(crate) fn position(words: &[&str], word: &str) -> Option<i64> {
    words.iter().position(|known| known.eq_ignore_ascii_case(word)).map(|index| index as i64)
}

/// The entry of `op_sel` that picks each operand's half. The sources come first, a destination that is
/// read counts as one more, and then comes the destination.
pub(crate) fn op_sel_entries(instruction: &Instruction) -> Vec<u32> {
    let is_read = |(_, info): &(_, &OperandInfo)| {
        info.role != Role::Dst && info.value_type != ValueType::LaneMask
    };
    let last = instruction.described_operands().filter(is_read).count() as u32;
    let dsts = instruction.dsts().iter().map(|_| last);
    // A lane mask has no halves, so it gets an entry beyond the list.
    dsts.chain(
        (0..instruction.srcs().len() as u32)
            .map(|entry| if entry < last { entry } else { last + 1 }),
    )
    .collect()
}
