//! Operands that name labels, and so have a value only once the code is laid out.

use gpu_arch::{OperandInfo, OperandKinds, ValueType};
use isa::{Instruction, Operand, Program, Value};

use crate::instruction::Machine;

/// How an operand refers to a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    /// By its own address.
    Direct,
    /// By the address of a slot that holds its address: `@gotpcrel32`.
    ThroughTable,
}

/// Gives the address that a name and a way of referring to it stand for.
pub(crate) type Addresses<'a> = &'a mut dyn FnMut(&str, Reference) -> Option<u64>;

/// The bytes of an operation.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

pub(crate) fn is_symbol(operand: &Operand) -> bool {
    matches!(operand.value(), Value::Symbol(_))
}

/// The kinds of operand that lie within the instruction word, not in a literal after it.
const FIELDS: OperandKinds = OperandKinds::IMMEDIATE.union(OperandKinds::LABEL);

fn is_wide(machine: Machine, info: &OperandInfo) -> bool {
    info.value_type == ValueType::I64 && machine.has_wide_literals()
}

/// `value` in place of a symbol. It takes the same room whatever it is.
fn with_number(machine: Machine, symbol: Operand, info: &OperandInfo, value: i64) -> Operand {
    let number = symbol.with_value(Value::Int(value));
    match () {
        () if info.kinds.intersects(FIELDS) => number,
        () if is_wide(machine, info) => number.wide_literal(),
        () => number.literal(),
    }
}

/// If `instruction` names symbols, one of the same size that does not.
#[inline]
pub(crate) fn stand_in(machine: Machine, instruction: &Instruction) -> Option<Instruction> {
    if !instruction.operands().iter().any(is_symbol) {
        return None;
    }
    let mut stand_in = instruction.clone();
    for (operand, (_, info)) in
        stand_in.operands_mut().iter_mut().zip(instruction.described_operands())
    {
        if is_symbol(operand) {
            *operand = with_number(machine, *operand, info, 0);
        }
    }
    Some(stand_in)
}

/// `instruction`, which lies at `place`, with numbers for its symbols. `None` if one has no value.
pub(crate) fn resolve(
    program: &Program,
    instruction: &Instruction,
    place: Place,
    address: Addresses,
) -> Option<Instruction> {
    let (machine, mut resolved) = (Machine::of(program), instruction.clone());
    for (operand, (_, info)) in
        resolved.operands_mut().iter_mut().zip(instruction.described_operands())
    {
        let Value::Symbol(text) = operand.value() else { continue };
        let text = program.labels.name(text)?;
        let value = match evaluate(text, place, address)? {
            Meaning::Number(value) => value,
            Meaning::Address { value, .. } if info.kinds.contains(OperandKinds::LABEL) => {
                value.wrapping_sub(place.end as i64) / 4
            }
            Meaning::Address { .. } if info.kinds.intersects(FIELDS) => return None,
            // The assembler leaves an address to the loader if anything is subtracted from it.
            Meaning::Address { part: None, .. } if text.contains('-') && !text.contains("(-") => {
                return None;
            }
            Meaning::Address { value, part } => {
                let distance = value
                    .wrapping_sub((place.end - if is_wide(machine, info) { 8 } else { 4 }) as i64);
                match part {
                    Some(Part::Low) => (distance as i32).into(),
                    Some(Part::High) => distance >> 32,
                    Some(Part::Whole) | None => distance,
                }
            }
        };
        *operand = with_number(machine, *operand, info, value);
    }
    Some(resolved)
}

/// The part of a distance that a relocation takes.
#[derive(Clone, Copy)]
enum Part {
    Low,
    High,
    Whole,
}

enum Meaning {
    /// It is the same wherever the code is loaded, as a difference of labels is.
    Number(i64),
    /// It moves with the code. As a literal it stands for the distance from that literal.
    Address { value: i64, part: Option<Part> },
}

/// Tells numbers from addresses by evaluating `text` with the code at two places.
fn evaluate(text: &str, place: Place, address: Addresses) -> Option<Meaning> {
    const ELSEWHERE: i64 = 0x1234_5678_9abd;
    let mut part = None;
    let mut at = |base: i64| {
        isa::evaluate(text, &mut |word| {
            let (name, relocation) = word.split_once('@').unwrap_or((word, ""));
            let (reference, width) = match relocation.strip_prefix("gotpcrel") {
                Some(width) => (Reference::ThroughTable, width),
                None => (Reference::Direct, relocation.strip_prefix("rel").unwrap_or(relocation)),
            };
            part = match width {
                _ if relocation.is_empty() => part,
                "32@lo" => Some(Part::Low),
                "32@hi" => Some(Part::High),
                "" | "64" => Some(Part::Whole),
                _ => return None,
            };
            let address = if name == "." { place.start as u64 } else { address(name, reference)? };
            Some(base.wrapping_add_unsigned(address))
        })
    };
    let value = at(0)?;
    match at(ELSEWHERE)?.wrapping_sub(value) {
        0 => Some(Meaning::Number(value)),
        ELSEWHERE => Some(Meaning::Address { value, part }),
        _ => None,
    }
}
