//! A program from machine code: instructions decoded, and branch targets labelled.

use std::collections::BTreeMap;

use gpu_arch::{OperandKinds, Target};
use isa::{Instruction, Program};

use crate::instruction::{Decoder, Machine};
use crate::{MAX_CODE_BYTES, ReadError};

pub(crate) fn disassemble(
    decoder: &Decoder,
    target: Target,
    wave_size: u32,
    code: &[u8],
) -> Result<Program, ReadError> {
    if code.len() > MAX_CODE_BYTES {
        return Err(ReadError::TooLong);
    }
    let machine = Machine { processor: target.processor(), wave_size };
    let mut program = Program::new(target);
    // By destination: its label, and a branch that leads there.
    let mut destinations = BTreeMap::new();
    let (mut decoded, mut offset) = (Vec::new(), 0);
    while offset < code.len() {
        let rest = &code[offset..];
        let (mut instruction, bytes) = decoder.decode(machine, rest).ok_or_else(|| {
            let dword =
                rest.iter().take(4).rev().fold(0, |dword, &byte| dword << 8 | u32::from(byte));
            ReadError::Instruction { processor: machine.processor, offset, dword }
        })?;
        let last = instruction.opcode().and_then(|opcode| opcode.operands().last());
        if last.is_some_and(|last| last.kinds == OperandKinds::LABEL)
            && let Some(operand) = instruction.operands_mut().last_mut()
        {
            let distance = 4 * operand.int().unwrap_or(0) as isize;
            let to =
                (offset + bytes).checked_add_signed(distance).ok_or(ReadError::Branch(offset))?;
            let labelled = || (program.labels.intern(&format!(".L{to:x}")), offset);
            *operand = destinations.entry(to).or_insert_with(labelled).0.into();
        }
        decoded.push((offset, instruction));
        offset += bytes;
    }

    program.instructions.reserve(decoded.len() + destinations.len());
    let mut label_at =
        |offset| destinations.remove(&offset).map(|(label, _)| Instruction::label(label));
    for (offset, instruction) in decoded {
        program.instructions.extend(label_at(offset));
        program.instructions.push(instruction);
    }
    program.instructions.extend(label_at(code.len()));
    match destinations.values().next() {
        Some(&(_, branch)) => Err(ReadError::Branch(branch)),
        None => Ok(program),
    }
}
