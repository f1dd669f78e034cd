//! Joins a kernel to the functions and the data that it names.
//!
//! Addresses are offsets from the start of the data. The code lies far behind it, with four bytes
//! for each record of the program, since a program's true size is not known.

use isa::{Instruction, Label, Module, Operand, Program, Value};
use rustc_hash::{FxHashMap, FxHashSet};

const CODE: u64 = 1 << 30;

/// The offset of the record at `position`.
pub(crate) fn code_offset(position: usize) -> u64 {
    CODE + 4 * position as u64
}

/// What a launch must know of a linked program.
#[derive(Default)]
pub(crate) struct Image {
    bytes: Vec<u8>,
    /// Where the data holds an address, and of what offset.
    pointers: Vec<(usize, u64)>,
    /// The positions whose address is taken.
    pub landings: Vec<usize>,
    /// The positions that read the program counter for a symbol. A distance that is written as a
    /// number counts true bytes, and so cannot be followed.
    pub anchors: FxHashSet<usize>,
}

impl Image {
    /// Its data, to be put at `address`.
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

fn symbol(operand: &Operand) -> Option<Label> {
    if let Value::Symbol(text) = operand.value() { Some(text) } else { None }
}

/// Appends the module's functions to an expanded program, and turns its symbols into numbers. Those
/// that the module does not define stay as they are.
pub(crate) fn link(program: &mut Program, module: Option<&Module>) -> Image {
    let mut operands = program.instructions.iter().flat_map(Instruction::operands);
    if !operands.any(|operand| symbol(operand).is_some()) {
        return Image::default();
    }
    let functions = module.iter().flat_map(|module| &module.programs);
    functions.filter(|other| other.kernel.is_none()).for_each(|function| append(program, function));

    let Program { instructions, labels, .. } = program;
    let in_code = instructions.iter().enumerate().filter_map(|(position, record)| {
        Some((labels.name(record.defined_label()?)?, code_offset(position)))
    });
    let mut linker = Linker { offsets: in_code.collect(), image: Image::default() };
    if let Some(data) = module.map(|module| &module.data) {
        linker.offsets.extend(data.labels.iter().map(|(name, at)| (name.as_str(), *at as u64)));
        // Compilers widen a load of the last bytes.
        linker.image.bytes.clone_from(&data.bytes);
        linker.image.bytes.resize(data.bytes.len().next_multiple_of(64), 0);
        for (at, text) in data.pointers.iter().filter(|(at, _)| at + 8 <= data.bytes.len()) {
            let (name, addend) = split_addend(text);
            let offset = linker.offset(name).map(|offset| offset.wrapping_add_signed(addend));
            linker.image.pointers.extend(offset.map(|offset| (*at, offset)));
        }
    }

    // The last read of the program counter, and the true bytes of scalar code since.
    let (mut anchor, mut distance) = (0, 0);
    for (position, instruction) in instructions.iter_mut().enumerate() {
        let Some(opcode) = instruction.opcode() else { continue };
        if matches!(opcode.mnemonic(), "s_getpc_b64" | "s_get_pc_i64") {
            (anchor, distance) = (position, 0);
            continue;
        }
        distance += 4;
        for operand in instruction.operands_mut() {
            let Some(text) = symbol(operand).and_then(|text| labels.name(text)) else { continue };
            if let Some(value) = linker.evaluate(text, code_offset(anchor + 1) + distance) {
                *operand = operand.with_value(Value::Int(value));
                linker.image.anchors.extend([anchor, position]);
            }
            distance += 4;
        }
    }
    linker.image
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

fn split_addend(text: &str) -> (&str, i64) {
    let split = text.rfind(['+', '-']).and_then(|at| Some((&text[..at], text[at..].parse().ok()?)));
    split.unwrap_or((text, 0))
}

struct Linker<'a> {
    offsets: FxHashMap<&'a str, u64>,
    image: Image,
}

impl Linker<'_> {
    fn offset(&mut self, name: &str) -> Option<u64> {
        let offset = *self.offsets.get(name.trim().trim_matches('"'))?;
        self.image.landings.extend(offset.checked_sub(CODE).map(|bytes| bytes as usize / 4));
        Some(offset)
    }

    /// The value of a relocation such as `table@rel32@lo+4` whose literal is at `place`, or of the
    /// `(to-from)>>32` of a long branch.
    fn evaluate(&mut self, text: &str, place: u64) -> Option<i64> {
        let (reference, addend) = split_addend(text);
        let (name, relocation) = reference.split_once('@').unwrap_or((reference, ""));
        let (value, part) = if let Some((to, from)) = name.trim_start_matches('(').split_once('-') {
            let (from, part) = from.split_once(')').unwrap_or((from, ""));
            (self.offset(to)?.wrapping_sub(self.offset(from)?), part)
        } else if let Some(part) = relocation.strip_prefix("gotpcrel") {
            let (offset, slot) = (self.offset(name)?, self.image.bytes.len());
            self.image.pointers.push((slot, offset));
            self.image.bytes.extend([0; 8]);
            ((slot as u64).wrapping_sub(place), part)
        } else {
            (self.offset(name)?.wrapping_sub(place), relocation.trim_start_matches("rel"))
        };
        let value = (value as i64).wrapping_add(addend);
        match part {
            "" | "64" => Some(value),
            "32@lo" | "&4294967295" => Some((value as i32).into()),
            "32@hi" | ">>32" => Some(value >> 32),
            _ => None,
        }
    }
}
