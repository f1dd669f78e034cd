//! One instruction statement, checked against the opcode table.

use std::collections::BTreeSet;

use gpu_arch::{
    Encoding, Modifier, Opcode, OpcodeClass, OpcodeFlags, OperandField, OperandInfo, OperandKinds,
    OperandName, Processor, ValueType,
};
use smallvec::SmallVec;

use super::{
    ParseError, ParseErrorKind, Result,
    cursor::{Cursor, lower},
    error::{excerpt, refuse},
    immediate, modifier,
    operand::OperandReader,
    true16,
};
use crate::{Instruction, Operand, Register, RegisterKind, Value, syntax::immediates::Symbolic};

/// Reads a whole statement: one operation, or two joined by `::`.
pub(super) fn read(reader: &mut OperandReader, mut cursor: Cursor) -> Result<Instruction> {
    let mut instruction = half(reader, &mut cursor)?;
    if instruction.is(OpcodeFlags::DUAL) {
        cursor.expect("::")?;
        let start = cursor;
        let second = half(reader, &mut cursor)?;
        if !second.is(OpcodeFlags::DUAL) {
            return Err(start.expected("a `v_dual_` instruction"));
        }
        instruction = instruction.with_dual(second);
    }
    cursor.expect_end().map(|()| instruction)
}

fn half(reader: &mut OperandReader, cursor: &mut Cursor) -> Result<Instruction> {
    let (opcode, encoding) = mnemonic(reader.processor, cursor)?;
    let mut operands = SmallVec::<[Operand; 6]>::new();
    let mut modifiers = SmallVec::<[(Modifier, i32); 4]>::new();
    while !cursor.is_empty() && !cursor.starts_with("::") {
        let wants_operand = operands.len() < opcode.operands().len() && modifiers.is_empty();
        if let Some((key, value)) = modifier::read(opcode, wants_operand, cursor, reader.symbols)? {
            if modifiers.iter().any(|&(known, _)| known == key) {
                refuse!(Operands, "`{}` is given twice; keep one", key.name());
            }
            modifiers.push((key, value));
        } else if operands.len() > opcode.operands().len() || !modifiers.is_empty() {
            return Err(cursor.expected("a modifier or the end of the line"));
        } else if opcode.class() == OpcodeClass::Image
            && operands.len() == 1
            && opcode.processor().operand_rules().image_address_lists
            && cursor.eat("[")
        {
            while operands.len() <= opcode.operands().len() && !cursor.eat("]") {
                operands.push(reader.operand(cursor)?);
                cursor.eat(",");
            }
        } else {
            operands.push(operand(reader, opcode, operands.len(), cursor)?);
        }
        cursor.eat(",");
    }
    complete(opcode, &mut operands)?;
    let mut instruction = Instruction::new(opcode, &operands);
    for (key, value) in modifiers {
        match key {
            Modifier::OpSel if true16::has_halves(opcode) => {
                true16::apply(&mut instruction, opcode, value)?
            }
            _ => instruction.set_modifier(key, value),
        }
    }
    for (position, (operand, info)) in instruction.described_operands().enumerate() {
        if let Some(wanted) = mismatch(&instruction, opcode, position, info) {
            let operand = match operand.value() {
                Value::Symbol(text) => excerpt(reader.labels.name(text).unwrap_or_default()),
                _ => operand.to_string(),
            };
            refuse!(
                Operands,
                "operand {} of {opcode} must be {wanted}, not `{operand}`",
                position + 1
            );
        }
    }
    if let Some(operand) = instruction.unwritable_dst() {
        refuse!(Operands, "`{operand}` cannot be written");
    }
    Ok(match encoding {
        Some(encoding) => instruction.with_encoding(encoding),
        None => instruction,
    })
}

fn mnemonic(processor: Processor, cursor: &mut Cursor) -> Result<(Opcode, Option<Encoding>)> {
    let written = cursor.word();
    if written.is_empty() {
        return Err(cursor.expected("an instruction, label or directive"));
    }
    let name = lower(written);
    let (base, encoding) = Encoding::split_suffix(&name);
    let opcode = processor.opcode(base).ok_or_else(|| unknown(processor, base, written))?;
    match encoding {
        Some(encoding) if opcode.encodings().any(|known| known == encoding) => {
            Ok((opcode, Some(encoding)))
        }
        // LLVM lets `_e32` pass on scalar and memory instructions.
        Some(Encoding::E32) if !opcode.class().is_vector_alu() => Ok((opcode, None)),
        Some(encoding) => {
            refuse!(Operands, "{opcode} has no `{}` form on {processor}", encoding.suffix())
        }
        None => Ok((opcode, None)),
    }
}

fn unknown(processor: Processor, name: &str, written: &str) -> ParseError {
    let elsewhere: Vec<_> = Processor::ALL
        .iter()
        .filter(|other| other.opcode(name).is_some())
        .map(|p| p.name())
        .collect();
    let distances = processor
        .opcodes()
        .filter(|opcode| opcode.mnemonic().len().abs_diff(name.len()) <= 2)
        .map(|opcode| (strsim::osa_distance(name, opcode.mnemonic()), opcode));
    let hint = match distances.min() {
        _ if !elsewhere.is_empty() => format!("; it exists on {}", elsewhere.join(", ")),
        Some((..=2, nearest)) => format!("; did you mean `{nearest}`?"),
        _ => String::new(),
    };
    ParseErrorKind::UnknownInstruction { processor, mnemonic: excerpt(written), hint }.into()
}

fn operand(
    reader: &mut OperandReader,
    opcode: Opcode,
    position: usize,
    cursor: &mut Cursor,
) -> Result<Operand> {
    let kinds = opcode.operands().get(position).map_or(OperandKinds::NONE, |info| info.kinds);
    if kinds.contains(OperandKinds::LABEL) {
        let mut ahead = *cursor;
        if let Ok(name) = ahead.name()
            && ahead.is_empty()
            && !reader.symbols.contains(name)
            && (!name.starts_with(|c: char| c.is_ascii_digit())
                || numeric_reference(name).is_some())
        {
            *cursor = ahead;
            return Ok(reader.labels.intern(name).into());
        }
    }
    if kinds.contains(OperandKinds::IMMEDIATE) {
        let form = Symbolic::of(opcode, position);
        if let Some(value) = immediate::read(form, cursor, reader.symbols, reader.processor)? {
            return Ok(value.into());
        }
    }
    reader.operand(cursor)
}

/// The label that `1f` or `1b` means, and whether it is the next one of that number.
pub(super) fn numeric_reference(name: &str) -> Option<(&str, bool)> {
    let number = name.strip_suffix(['f', 'b'])?;
    let numeric = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    numeric.then_some((number, name.ends_with('f')))
}

/// Checks the number of operands, after supplying those that may go unwritten.
fn complete(opcode: Opcode, operands: &mut SmallVec<[Operand; 6]>) -> Result<()> {
    let infos = opcode.operands();
    let required = infos.iter().filter(|info| !info.optional).count();
    let masks =
        || infos.iter().enumerate().filter(|(_, info)| info.kinds.contains(OperandKinds::VCC));
    if operands.len() < required && operands.len() + masks().count() == required {
        let vcc = Register::vcc(opcode.processor().limits().wave_size);
        masks().for_each(|(position, _)| operands.insert(position, vcc.into()));
    } else if opcode.class() == OpcodeClass::Smem
        && operands.len() + 1 == required
        && infos.last().is_some_and(|info| info.name == OperandName::Offset)
    {
        operands.push(0.into());
    } else if opcode.is(OpcodeFlags::END) && infos.is_empty() && operands[..] == [0.into()] {
        operands.clear();
    }
    if !(required..=infos.len()).contains(&operands.len()) {
        let or_more =
            if required < infos.len() { format!(" or {}", infos.len()) } else { String::new() };
        refuse!(Operands, "{opcode} takes {required}{or_more} operands, not {}", operands.len());
    }
    Ok(())
}

/// What should stand in place of `operand`, if no encoding could take it. Finer rules, such as how
/// many scalar sources fit, are the encoder's.
fn mismatch(
    instruction: &Instruction,
    opcode: Opcode,
    position: usize,
    info: &OperandInfo,
) -> Option<String> {
    use OperandKinds as Kinds;
    let operand = instruction.operands()[position];
    let constants = Kinds::INLINE | Kinds::LITERAL | Kinds::IMMEDIATE;
    let needed = match operand.value() {
        Value::Register(register) => match register.kind() {
            RegisterKind::Vector => Kinds::VGPR,
            RegisterKind::Accumulator => Kinds::AGPR,
            _ if register == Register::LDS_DIRECT => Kinds::VGPR,
            _ if register.overlaps(Register::VCC) => Kinds::SGPR | Kinds::VCC,
            _ if register.is_read_only() => Kinds::SGPR | Kinds::INLINE,
            _ => Kinds::SGPR,
        },
        Value::Off => Kinds::OFF,
        Value::Label(_) => Kinds::LABEL,
        _ => constants | Kinds::LABEL,
    };
    if !info.kinds.intersects(needed) {
        let names = [
            (Kinds::VGPR, "a VGPR"),
            (Kinds::AGPR, "an AGPR"),
            (Kinds::SGPR, "an SGPR"),
            (Kinds::VCC, "vcc"),
            (constants, "a constant"),
            (Kinds::LABEL, "a label"),
            (Kinds::OFF, "`off`"),
        ];
        let allowed: Vec<_> =
            names.iter().filter(|n| info.kinds.intersects(n.0)).map(|n| n.1).collect();
        return Some(allowed.join(" or "));
    }
    let register = operand.register().filter(|r| *r != Register::NULL && !r.is_read_only())?;
    // Modifiers decide the widths of an image's data and addresses.
    if opcode.class() == OpcodeClass::Image && register.is_vector() {
        return None;
    }
    let operands = instruction.operands();
    // Which parts are `off` decides the width of an address.
    let layouts = opcode.forms().iter().map(|form| form.layout().operands()).filter(|fields| {
        let off_agrees = |(field, operand): (&OperandField, &Operand)| {
            field.kinds.contains(Kinds::OFF) == (*operand == Operand::OFF)
        };
        fields.len() == operands.len() && fields.iter().zip(operands).all(off_agrees)
    });
    let processor = opcode.processor();
    let in_wave64 = match opcode.class() {
        OpcodeClass::Matrix if processor.abi().has_both_wave_sizes() => {
            Some(processor.matrix_unit().wave64_dwords(info))
        }
        _ => (info.value_type == ValueType::LaneMask).then_some(2),
    };
    let widths =
        || layouts.clone().map(|fields| u32::from(fields[position].dwords)).chain(in_wave64);
    if widths().next().is_none() || widths().any(|width| width == register.count()) {
        return None;
    }
    let widths: Vec<_> = widths().collect::<BTreeSet<_>>().iter().map(u32::to_string).collect();
    Some(format!("{} register{}", widths.join(" or "), if widths == ["1"] { "" } else { "s" }))
}
