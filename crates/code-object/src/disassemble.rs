//! A program from machine code: instructions decoded, and branch targets labelled.

use isa::{Directive, Instruction, Program};

use crate::instruction::{Decoder, Machine};
use crate::lift::{label_distances, lacks_label};
use crate::{CodeLayout, MAX_CODE_BYTES, ReadError};

/// The instructions in `code` with their offsets. Each dword of one that cannot be decoded is a
/// [`Directive::Words`], and so are the last bytes, filled with zeros, if they are no whole dword.
pub(crate) fn instructions(
    machine: Machine,
    code: &[u8],
) -> impl Iterator<Item = (usize, Instruction)> {
    let (mut offset, mut unknown_until) = (0, 0);
    std::iter::from_fn(move || {
        let rest = code.get(offset..).filter(|rest| !rest.is_empty())?;
        let decoder = Decoder::of(machine.processor);
        let decoded = if offset < unknown_until { None } else { decoder.decode(machine, rest) };
        let (instruction, bytes) = decoded.unwrap_or_else(|| {
            let value = rest.iter().take(4).rfold(0, |dword, &byte| dword << 8 | u32::from(byte));
            if offset >= unknown_until {
                unknown_until = offset + decoder.size_of_unknown(value);
            }
            (Instruction::directive(Directive::Words { value, count: 1 }), 4)
        });
        offset += bytes;
        Some((offset - bytes, instruction))
    })
}

/// The offset of the last instruction, if `code` ends before it does.
pub(crate) fn cut_short(machine: Machine, code: &[u8]) -> Option<usize> {
    /// No instruction is longer, with its literal.
    const LONGEST: usize = 24;
    let (decoder, padded) = (Decoder::of(machine.processor), [code, &[0; LONGEST]].concat());
    let mut offset = 0;
    while let Some(&first) = code[offset..].first_chunk() {
        let decoded = decoder.decode(machine, &padded[offset..]).map(|(_, bytes)| bytes);
        let bytes = decoded.unwrap_or_else(|| decoder.size_of_unknown(u32::from_le_bytes(first)));
        if offset + bytes > code.len() {
            return Some(offset);
        }
        offset += bytes;
    }
    None
}

/// Appends the instructions in `code` to `program`, which holds at most a label, and gives their
/// layout. Branch targets are still numbers.
pub(crate) fn decode_into(program: &mut Program, code: &[u8]) -> Result<CodeLayout, ReadError> {
    if code.len() > MAX_CODE_BYTES {
        return Err(ReadError::TooLong);
    }
    let mut starts = vec![0; program.instructions.len()];
    for (offset, instruction) in instructions(Machine::of(program), code) {
        starts.push(offset as u32);
        program.instructions.push(instruction);
    }
    starts.push(code.len() as u32);
    Ok(CodeLayout::decoded(starts))
}

/// Fills the empty `program` with `code`, all of which must be instructions that branch only within it.
pub(crate) fn disassemble(mut program: Program, code: &[u8]) -> Result<Program, ReadError> {
    let layout = decode_into(&mut program, code)?;
    for (position, instruction) in program.instructions.iter().enumerate() {
        let offset = layout.offset(position) as usize;
        if let Some(&Directive::Words { value: dword, .. }) = instruction.attached_directive() {
            return Err(ReadError::Instruction { processor: program.processor(), offset, dword });
        }
        let dwords = instruction.operands().last().and_then(|target| target.int());
        if let Some(dwords) = dwords.filter(|_| lacks_label(instruction)) {
            let to = layout.offset(position + 1).wrapping_add_signed(4 * dwords);
            layout.position(&program, to).ok_or(ReadError::Branch(offset))?;
        }
    }
    label_distances(&mut program, &layout);
    Ok(program)
}
