//! Reads what only machine code can tell: instructions written as words, and distances written as
//! numbers.

use std::collections::BTreeMap;

use gpu_arch::{OpcodeClass, OperandKinds};
use isa::{Directive, Instruction, Label, Program};

use crate::{
    CodeLayout, MAX_CODE_BYTES, Reference,
    disassemble::{cut_short, instructions},
    instruction::{Machine, encode},
    jumps::{self, Jump},
    symbols::is_symbol,
};

/// Makes a parsed program say what the hardware will do with it.
///
/// Words (`.long`) become the instructions that they encode, and those that encode none stay words.
/// A branch by a number goes to a label. A jump to an address that is computed from `s_getpc_b64`
/// gets its [targets](Instruction::jump_targets). Every instruction keeps its offset, but bits that
/// the hardware ignores are lost, so assemble the program as it was parsed.
pub fn lift(program: &mut Program) {
    decode_words(program);
    let entry = unaligned_entry(program);
    if (entry.is_some() || program.instructions.iter().any(counts_bytes))
        && let Ok(layout) = CodeLayout::new(program)
    {
        let position = entry.and_then(|entry| layout.position(program, entry));
        if let Some(first) = position.and_then(|position| program.instructions.get_mut(position)) {
            first.set_fixed_offset();
        }
        label_distances(program, &layout);
    }
}

/// The offset at which a parsed kernel starts with preloaded arguments, if it has been padded to there
/// by counting instructions.
fn unaligned_entry(program: &Program) -> Option<u64> {
    let entry = program.kernel.as_ref()?.descriptor.preloaded_entry();
    program.instructions.first()?.source()?;
    let stub = program.instructions.iter().filter(|record| record.defined_label().is_none());
    let aligns = |record: &Instruction| {
        matches!(record.attached_directive(), Some(Directive::Align { log2: 8, .. }))
    };
    (entry > 0 && !stub.take(entry as usize / 4 + 1).any(aligns)).then_some(entry)
}

/// The word, and how often it stands there.
fn words(instruction: &Instruction) -> Option<(u32, usize)> {
    match instruction.attached_directive() {
        Some(&Directive::Words { value, count })
            if instruction.opcode().is_none() && instruction.defined_label().is_none() =>
        {
            Some((value, count as usize))
        }
        _ => None,
    }
}

fn decode_words(program: &mut Program) {
    let total =
        program.instructions.iter().filter_map(words).map(|(_, count)| count).sum::<usize>();
    if total == 0 || total > MAX_CODE_BYTES / 4 {
        return;
    }
    let machine = Machine::of(program);
    let mut records = std::mem::take(&mut program.instructions).into_iter().peekable();
    while records.peek().is_some() {
        // A run of words, and the record that each comes from.
        let (mut run, mut code, mut origins) = (Vec::new(), Vec::new(), Vec::new());
        // The bytes at its start that are known to be whole instructions.
        let mut whole = 0;
        while let Some(next) = records.peek() {
            if let Some((value, count)) = words(next) {
                code.extend(value.to_le_bytes().repeat(count));
            } else if !code.is_empty()
                && let Some(bytes) = bytes_of(machine, next)
                && let Some(cut) = cut_short(machine, &code[whole..])
            {
                // A disassembler that cannot decode a first word prints the others as whatever they
                // look like, so an instruction may go on into what is written as the next.
                whole += cut;
                code.extend(bytes);
            } else {
                break;
            }
            origins.resize(code.len() / 4, run.len());
            run.extend(records.next());
        }
        for (offset, mut instruction) in instructions(machine, &code) {
            instruction.set_source(run[origins[offset / 4]].source().cloned());
            program.instructions.push(instruction);
        }
        program.instructions.extend(records.next());
    }
}

/// The machine code of a bare operation that names no label.
fn bytes_of(machine: Machine, instruction: &Instruction) -> Option<Vec<u8>> {
    let is_bare = instruction.defined_label().is_none()
        && instruction.branch_target().is_none()
        && !instruction.has_attached();
    let mut bytes = Vec::new();
    encode(machine, instruction.opcode().filter(|_| is_bare)?, instruction)
        .ok()?
        .append_to(&mut bytes);
    Some(bytes)
}

/// Whether it is a branch whose target is a number or an expression.
pub(crate) fn lacks_label(instruction: &Instruction) -> bool {
    instruction.class() == Some(OpcodeClass::Branch)
        && instruction.described_operands().last().is_some_and(|(operand, info)| {
            info.kinds == OperandKinds::LABEL && operand.label().is_none()
        })
}

fn counts_bytes(instruction: &Instruction) -> bool {
    lacks_label(instruction) || jumps::starts_from_pc(instruction)
}

/// Labels the places that branches and jumps lead to. One that leads to no instruction stays as it is.
pub(crate) fn label_distances(program: &mut Program, layout: &CodeLayout) {
    let labels = layout.label_offsets(program);
    let mut own = |name: &str, reference| labels(name).filter(|_| reference == Reference::Direct);
    let resolved: BTreeMap<_, _> = layout.resolve(program, &mut own).into_iter().collect();
    drop(labels);

    let code = |position| resolved.get(&position).or(program.instructions.get(position));
    let (mut found, mut fixed) = (Vec::new(), Vec::new());
    for (position, instruction) in
        program.instructions.iter().enumerate().filter(|(_, i)| counts_bytes(i))
    {
        let mut nearby = program.instructions[position..].iter().take(jumps::MAX_STEPS_TO_SYMBOL);
        if lacks_label(instruction) {
            let dwords = code(position).and_then(|branch| branch.operands().last()?.int());
            let to = |dwords| {
                layout.offset(position + 1).wrapping_add_signed(4 * i64::from(dwords as i16))
            };
            found.extend(dwords.map(|dwords| Jump { from: position, to: to(dwords) }));
            fixed.push(position);
        } else {
            found.extend(jumps::follow(program, layout, &code, position));
            if !nearby.any(|next| next.operands().iter().any(is_symbol)) {
                fixed.push(position);
            }
        }
    }

    // Decoded code has no text for anything to be inserted into.
    for position in fixed {
        let instruction = &mut program.instructions[position];
        if instruction.source().is_some() {
            instruction.set_fixed_distance();
        }
    }
    let mut new_labels = BTreeMap::new();
    for Jump { from, to } in found {
        let Some(position) = layout.position(program, to) else { continue };
        let label = match program.instructions.get(position).and_then(Instruction::defined_label) {
            Some(label) => label,
            None => *new_labels.entry(position).or_insert_with(|| label_for(program, to)),
        };
        let instruction = &mut program.instructions[from];
        match lacks_label(instruction) {
            true => instruction
                .operands_mut()
                .last_mut()
                .into_iter()
                .for_each(|target| *target = label.into()),
            false => instruction.add_jump_target(label),
        }
    }
    insert_labels(&mut program.instructions, new_labels);
}

/// A new label that is named by its offset. A function's also has that function's name, so that it can
/// share a file with a kernel.
fn label_for(program: &mut Program, offset: u64) -> Label {
    let first = program.instructions.first().filter(|_| program.kernel.is_none());
    let name = match first.and_then(|first| program.labels.name(first.defined_label()?)) {
        Some(function) => format!(".L{function}_{offset:x}"),
        None => format!(".L{offset:x}"),
    };
    program.labels.fresh(&name)
}

fn insert_labels(instructions: &mut Vec<Instruction>, labels: BTreeMap<usize, Label>) {
    let capacity = instructions.len() + labels.len();
    let mut rest = std::mem::replace(instructions, Vec::with_capacity(capacity)).into_iter();
    let mut copied = 0;
    for (position, label) in labels {
        instructions.extend(rest.by_ref().take(position - copied));
        instructions.push(Instruction::label(label));
        copied = position;
    }
    instructions.extend(rest);
}
