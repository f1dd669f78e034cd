//! Cuts the code of a file into programs, and resolves the names in each.

use gpu_arch::{OpcodeClass, OpcodeFlags, OperandKinds, S_CODE_END, S_NOP};
use rustc_hash::FxHashSet;

use super::{
    ParseError, ParseErrorKind, Result,
    assembler::Assembler,
    cursor::Cursor,
    error::{excerpt, refuse},
    expander::unclosed,
};
use crate::{Directive, Instruction, KernelDescription, Label, Module, Operand, Program, Value};

pub(super) fn link(mut file: Assembler) -> Result<Module> {
    if let Some((_, open)) = file.descriptors.last().filter(|_| file.in_descriptor) {
        return Err(unclosed(".amdhsa_kernel", ".end_amdhsa_kernel").at(&open.location));
    }
    let mut programs = vec![Program::new(file.target)];
    find_listed_functions(&mut file);
    for instruction in std::mem::take(&mut file.code) {
        let name = instruction.defined_label().and_then(|label| file.labels.name(label));
        if let Some((name, block)) = name.and_then(|name| file.descriptors.swap_remove_entry(name))
        {
            let mut kernel = KernelDescription::new(name, file.target);
            kernel.descriptor = block.finish(&file.symbols)?;
            programs.push(Program { kernel: Some(kernel), ..Program::new(file.target) });
        } else if name.is_some_and(|name| file.functions.contains(name)) {
            programs.push(Program::new(file.target));
        }
        if let Some(program) = programs.last_mut() {
            program.instructions.push(instruction);
        }
    }
    if let Some((name, block)) = file.descriptors.first() {
        let message =
            format!("kernel `{0}` has no code; put the label `{0}:` before it", excerpt(name));
        return Err(ParseError::from(ParseErrorKind::Directive(message)).at(&block.location));
    }
    for program in &mut programs {
        drop_end_padding(&mut program.instructions);
        resolve(program, &file)?;
    }
    programs.retain(|program| program.kernel.is_some() || program.instructions.iter().any(is_code));
    file.metadata.describe(programs.iter_mut().filter_map(|program| program.kernel.as_mut()));
    let code = programs.iter().flat_map(|program| &program.instructions);
    let mut operands = code.flat_map(Instruction::operands);
    let names_symbols = operands.any(|operand| matches!(operand.value(), Value::Symbol(_)));
    let data = if names_symbols { file.data.data } else { Default::default() };
    Ok(Module { data, ..Module::new(file.target, programs) })
}

/// A listing's label starts a function if neither a branch nor the code before leads to it.
fn find_listed_functions(file: &mut Assembler) {
    if file.possible_functions.is_empty() {
        return;
    }
    let targets: FxHashSet<_> = file.code.iter().filter_map(Instruction::branch_target).collect();
    let mut falls_through = false;
    for instruction in &file.code {
        let label = instruction.defined_label().filter(|label| !targets.contains(label));
        if let Some(name) =
            label.and_then(|label| file.labels.name(label)).filter(|_| !falls_through)
        {
            file.functions.extend(file.possible_functions.take(name));
        }
        if instruction.opcode().is_some() && !instruction.is(OpcodeFlags::NOP) {
            let jumps = instruction.class() == Some(OpcodeClass::Branch)
                && !instruction.is(OpcodeFlags::CONDITIONAL);
            let pads = instruction.opcode().is_some_and(|opcode| opcode.mnemonic() == "s_code_end");
            falls_through = !(jumps || pads || instruction.is(OpcodeFlags::END));
        }
    }
}

fn is_code(instruction: &Instruction) -> bool {
    match instruction.attached_directive() {
        Some(Directive::Words { value, .. }) => ![S_NOP, S_CODE_END].contains(value),
        _ => instruction.opcode().is_some(),
    }
}

/// What follows the last instruction aligns the next kernel, or guards against prefetching.
fn drop_end_padding(code: &mut Vec<Instruction>) {
    let tail = code.split_off(code.iter().rposition(is_code).map_or(0, |last| last + 1));
    code.extend(tail.into_iter().filter(|instruction| instruction.defined_label().is_some()));
}

/// Gives the program labels of its own, and values to symbols that were defined after their use.
fn resolve(program: &mut Program, file: &Assembler) -> Result<()> {
    let name = |label: Label| file.labels.name(label).unwrap_or_default();
    let Program { instructions, labels, kernel, .. } = program;
    let defined: FxHashSet<_> =
        instructions.iter().filter_map(Instruction::defined_label).collect();
    let entry = instructions.first().and_then(Instruction::defined_label);
    // The printer writes a kernel's own label.
    if kernel.is_some() && instructions.iter().all(|i| i.branch_target() != entry) {
        instructions.remove(0);
    }
    for instruction in instructions {
        if let Some(label) = instruction.defined_label() {
            *instruction = std::mem::take(instruction).with_label(labels.intern(name(label)));
        }
        let has_field = instruction
            .described_operands()
            .any(|(_, info)| info.kinds.contains(OperandKinds::IMMEDIATE));
        let is_call = !instruction.dsts().is_empty();
        let mut resolve = |operand: Operand| -> Result<Operand> {
            Ok(match operand.value() {
                // A fragment may branch out of itself.
                Value::Label(label)
                    if kernel.is_some() && !is_call && !defined.contains(&label) =>
                {
                    if file.is_defined(name(label)) {
                        refuse!(Operands, "`{}` is outside this kernel", excerpt(name(label)));
                    }
                    refuse!(Undefined, "{}", excerpt(name(label)))
                }
                Value::Label(label) => labels.intern(name(label)).into(),
                Value::Symbol(text) => match file.symbols.partial(&mut Cursor::new(name(text)))? {
                    // The assembler has already left room for a literal, unless it is a field.
                    Ok(value) if has_field => operand.with_value(Value::Int(value)),
                    Ok(value) => operand.with_value(Value::Int(value)).literal(),
                    Err(unknown)
                        if unknown.contains('@') || unknown == "." || file.is_defined(&unknown) =>
                    {
                        operand.with_value(Value::Symbol(
                            labels.intern(&file.symbols.expand(name(text))),
                        ))
                    }
                    Err(unknown) => refuse!(Undefined, "{}", excerpt(&unknown)),
                },
                _ => operand,
            })
        };
        let mut failure = None;
        instruction.for_each_operand_mut(|operand| match resolve(*operand) {
            Ok(resolved) => *operand = resolved,
            Err(error) => failure = failure.take().or(Some(error)),
        });
        if let Some(error) = failure {
            return Err(instruction.source().into_iter().fold(error, ParseError::at));
        }
    }
    Ok(())
}
