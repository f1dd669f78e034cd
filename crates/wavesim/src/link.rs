//! Joins a kernel to the functions and the data that it names.
//!
//! Addresses are offsets from the start of the code, which is laid out as the assembler would. The
//! data follows it.

use code_object::{CodeLayout, Reference};
use isa::{Instruction, Module, Program, StaticData, Value};
use rustc_hash::FxHashMap;

use crate::SimError;

/// The data starts at a multiple of this.
const DATA_ALIGNMENT: usize = 256;

/// A linked program's code and data as they lie in memory. Empty if it never takes an address.
#[derive(Default)]
pub(crate) struct Image {
    bytes: Vec<u8>,
    /// Where the data holds an address, and of what offset.
    pointers: Vec<(usize, u64)>,
}

impl Image {
    /// Its bytes, to be put at `address`.
    pub(crate) fn at(&self, address: u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for &(at, offset) in &self.pointers {
            bytes[at..at + 8].copy_from_slice(&address.wrapping_add(offset).to_le_bytes());
        }
        bytes
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }
}

/// Whether it reads the program counter, or sets it to an address.
pub(crate) fn uses_addresses(instruction: &Instruction) -> bool {
    let is_symbol = |operand: &isa::Operand| matches!(operand.value(), Value::Symbol(_));
    instruction.operands().iter().any(is_symbol)
        || instruction.opcode().is_some_and(|opcode| {
            ["pc_b64", "pc_i64", "call_b64", "call_i64"]
                .iter()
                .any(|end| opcode.mnemonic().ends_with(end))
        })
}

pub(crate) fn lay_out(program: &Program) -> Result<CodeLayout, SimError> {
    CodeLayout::new(program).map_err(|error| SimError::Layout(error.to_string()))
}

/// Appends the module's functions to an expanded program, and turns its symbols into numbers. Those
/// that the module does not define stay as they are.
pub(crate) fn link(
    program: &mut Program,
    module: Option<&Module>,
) -> Result<(Image, CodeLayout), SimError> {
    let functions = module.iter().flat_map(|module| &module.programs);
    functions.filter(|other| other.kernel.is_none()).for_each(|function| append(program, function));
    code_object::lift(program);
    let layout = lay_out(program)?;

    let none = StaticData::default();
    let data = module.map_or(&none, |module| &module.data);
    let mut image = Image { bytes: layout.bytes().to_vec(), pointers: Vec::new() };
    let start = image.len().next_multiple_of(DATA_ALIGNMENT);
    image.bytes.resize(start, 0);
    image.bytes.extend(&data.bytes);
    // Compilers widen a load of the last bytes.
    image.bytes.resize(image.len().next_multiple_of(64), 0);

    let resolved = {
        let in_code = layout.label_offsets(program);
        let in_data: FxHashMap<_, _> =
            data.labels.iter().map(|(name, at)| (name.as_str(), (start + at) as u64)).collect();
        let offset = |name: &str| in_code(name).or_else(|| in_data.get(name).copied());
        for (at, text) in data.pointers.iter().filter(|(at, _)| at + 8 <= data.bytes.len()) {
            let value = isa::evaluate(text, &mut |name| Some(offset(name)? as i64));
            image.pointers.extend(value.map(|value| (start + at, value as u64)));
        }
        let mut slots = FxHashMap::default();
        layout.resolve(program, &mut |name, reference| {
            let offset = offset(name)?;
            let new_slot = || {
                image.pointers.push((image.bytes.len(), offset));
                image.bytes.extend([0; 8]);
                image.len() as u64 - 8
            };
            Some(match reference {
                Reference::Direct => offset,
                Reference::ThroughTable => *slots.entry(offset).or_insert_with(new_slot),
            })
        })
    };
    for (position, instruction) in resolved {
        program.instructions[position] = instruction;
    }
    Ok((image, layout))
}

fn append(program: &mut Program, function: &Program) {
    let mut rename = |label| program.labels.intern(function.labels.name(label).unwrap_or_default());
    for mut instruction in function.expanded().instructions {
        if let Some(label) = instruction.defined_label() {
            instruction = instruction.with_label(rename(label));
        }
        for operand in instruction.operands_mut() {
            match operand.value() {
                Value::Label(label) => *operand = rename(label).into(),
                Value::Symbol(text) => *operand = operand.with_value(Value::Symbol(rename(text))),
                _ => {}
            }
        }
        program.instructions.push(instruction);
    }
}
