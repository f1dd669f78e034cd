//! One operation: mnemonic, operands and modifiers.

use std::{
    borrow::Cow,
    fmt::{self, Write},
};

use gpu_arch::{FieldList, Modifier, Opcode, OpcodeClass, OperandName, RegisterFile, ValueType};

use crate::{
    Half, Instruction, Label, Labels, Operand, Register, RegisterKind, Value,
    syntax::{
        self,
        immediates::{self, Symbolic},
        modifiers::{self, Syntax},
    },
};

/// An instruction names this many VGPRs; `s_set_vgpr_msb` picks among such banks.
const BANK: u32 = 256;

pub(super) fn write(out: &mut String, instruction: &Instruction, labels: &Labels) -> fmt::Result {
    let Some(opcode) = instruction.opcode() else { return Ok(()) };
    out.push_str(opcode.mnemonic());
    out.push_str(instruction.encoding().map_or("", |encoding| encoding.suffix()));
    let list = address_list(instruction, opcode);
    for (position, &operand) in instruction.operands().iter().enumerate() {
        out.push_str(match position {
            0 => " ",
            1 if list > 1 => ", [",
            1 if opcode
                .operands()
                .first()
                .is_some_and(|first| first.name == OperandName::ExportTarget) =>
            {
                " "
            }
            _ if list > 1 && position == list + 1 => "], ",
            _ => ", ",
        });
        match operand.value() {
            Value::Int(value) => match (Symbolic::of(opcode, position), u16::try_from(value)) {
                (Some(form), Ok(immediate)) => write_symbolic(out, form, opcode, immediate)?,
                _ => write_operand(out, operand, labels)?,
            },
            Value::Float(value) if !value.is_finite() => {
                let value_type = instruction.described_operands().nth(position);
                let bits = special_float_bits(value, value_type.map(|(_, info)| info.value_type));
                write_operand(out, operand.with_value(Value::Int(bits)), labels)?;
            }
            _ => write_operand(out, operand, labels)?,
        }
    }
    write_scalar_halves(out, instruction)?;
    let mut sorted = smallvec::SmallVec::<[_; 8]>::from_slice(instruction.modifiers());
    if sorted.len() > 1 {
        sorted.sort_by_key(|(key, _)| opcode.modifiers().iter().position(|known| known == key));
    }
    for (key, value) in sorted {
        write_modifier(out, instruction, opcode, key, value)?;
    }
    if let Some(second) = instruction.dual() {
        out.push_str(" :: ");
        write(out, second, labels)?;
    }
    Ok(())
}

/// Only a VGPR has a suffix for its high half. If another operand's is picked, this writes the
/// `op_sel` that says so.
fn write_scalar_halves(out: &mut String, instruction: &Instruction) -> fmt::Result {
    let is_high = |operand: &Operand| operand.half() == Some(Half::High);
    let lacks_suffix =
        |operand: &Operand| is_high(operand) && operand.file() != Some(RegisterFile::Vector);
    if !instruction.srcs().iter().any(lacks_suffix) {
        return Ok(());
    }
    let entries = syntax::op_sel_entries(instruction);
    let bit = |(operand, entry): (&Operand, &u32)| i32::from(is_high(operand)) << entry;
    let op_sel = instruction.operands().iter().zip(&entries).map(bit).sum();
    write_list(out, Modifier::OpSel.name(), op_sel, entries[0] + 1, 1)
}

/// How many addresses an image instruction has. Several are written in brackets.
fn address_list(instruction: &Instruction, opcode: Opcode) -> usize {
    if opcode.class() != OpcodeClass::Image {
        return 0;
    }
    instruction.described_operands().filter(|(_, info)| info.name == OperandName::Address).count()
}

/// The assembler has no words for infinities and NaNs.
fn special_float_bits(value: f64, value_type: Option<ValueType>) -> i64 {
    let single = (value as f32).to_bits();
    let high = single >> 16;
    i64::from(match value_type {
        Some(ValueType::F64) => (value.to_bits() >> 32) as u32,
        Some(ValueType::Bf16 | ValueType::PackedBf16) => high,
        Some(ValueType::F16 | ValueType::PackedF16) => high & 0xfc00 | (high & 0x40) << 3,
        _ => single,
    })
}

/// The label's name, or its number if the assembler would read the name as something else.
pub(super) fn label_name(label: Label, labels: &Labels) -> Cow<'_, str> {
    let usable = |name: &&str| {
        syntax::is_symbol(name.strip_prefix('.').unwrap_or(name))
            && syntax::numbered_register(name).is_none()
            && syntax::special_register(name).is_none()
    };
    labels
        .name(label)
        .filter(usable)
        .map_or_else(|| format!(".L${}", label.index()).into(), Cow::from)
}

pub(super) fn write_operand(out: &mut String, operand: Operand, labels: &Labels) -> fmt::Result {
    // A minus sign before a constant would be read as part of it.
    let minus = operand.register_count() > 0 || operand.is_abs();
    let wrappers = [
        (operand.is_sext(), "sext(", ")"),
        (operand.is_neg() && minus, "-", ""),
        (operand.is_neg() && !minus, "neg(", ")"),
        (operand.is_abs(), "|", "|"),
        (operand.is_literal(), if operand.is_wide_literal() { "lit64(" } else { "lit(" }, ")"),
    ];
    wrappers.iter().filter(|wrapper| wrapper.0).for_each(|wrapper| out.push_str(wrapper.1));
    match operand.value() {
        Value::Register(register) => write_register(out, register, operand.half())?,
        Value::Virtual(register) => write!(out, "{register}")?,
        Value::Int(value @ 0..4096) => write_decimal(out, value as u32),
        Value::Int(value @ 4096..) => write!(out, "{value:#x}")?,
        Value::Int(value) => write!(out, "{value}")?,
        Value::Float(value) => write!(out, "{value:?}")?,
        Value::Label(label) => out.push_str(&label_name(label, labels)),
        Value::Symbol(symbol) => write_expression(out, labels.name(symbol).unwrap_or_default()),
        Value::Off => out.push_str("off"),
        Value::Lds { offset, bytes } => write!(out, "lds[{offset}+{bytes}]")?,
        Value::Memory(id) => write!(out, "memory{id}")?,
    }
    wrappers.iter().rev().filter(|wrapper| wrapper.0).for_each(|wrapper| out.push_str(wrapper.2));
    Ok(())
}

/// An expression as it is written. One that could start a comment or another statement is printed as
/// a name in quotes, which nothing defines.
pub(super) fn write_expression(out: &mut String, text: &str) {
    let printable = |c: char| c == ' ' || c.is_ascii_graphic() && !matches!(c, '\\' | '"');
    let is_code = |part: &str| {
        let allowed =
            |byte| syntax::is_symbol_byte(byte) || b"@+-*/%&|^~!=<>(), \t'".contains(&byte);
        part.bytes().all(allowed) && !part.contains("//") && !part.contains("/*")
    };
    // Every second part lies between quotes.
    let is_harmless = |(index, part): (usize, &str)| match index % 2 {
        0 => is_code(part) && (!part.contains('\'') || !text.contains('"')),
        _ => !part.contains(|c: char| c.is_control() || c == '\\'),
    };
    if text.matches('"').count().is_multiple_of(2) && text.split('"').enumerate().all(is_harmless) {
        out.push_str(text);
    } else {
        out.extend(['"'].into_iter().chain(text.chars().filter(|&c| printable(c))).chain(['"']));
    }
}

/// Most of a listing is register numbers, and `write!` takes several times as long over them.
fn write_decimal(out: &mut String, value: u32) {
    if value >= 10 {
        write_decimal(out, value / 10);
    }
    out.push(char::from(b'0' + (value % 10) as u8));
}

fn write_register(out: &mut String, register: Register, half: Option<Half>) -> fmt::Result {
    let Some(file) = register.file() else { return write!(out, "{register}") };
    let banked = register.kind() == RegisterKind::Vector && register.base() >= BANK;
    let base = if banked { register.base() % BANK } else { register.base() };
    out.push(['s', 'v', 'a'][file as usize]);
    if register.count() > 1 {
        out.push('[');
        write_decimal(out, base);
        out.push(':');
        write_decimal(out, base + register.count() - 1);
        out.push(']');
    } else {
        write_decimal(out, base);
    }
    let half = half.filter(|_| register.is_vector());
    out.push_str(half.map_or("", |half| if half == Half::Low { ".l" } else { ".h" }));
    if banked { write!(out, " /*{register}*/") } else { Ok(()) }
}

fn write_symbolic(out: &mut String, form: Symbolic, opcode: Opcode, immediate: u16) -> fmt::Result {
    let processor = opcode.processor();
    match form {
        Symbolic::Fields(list) => write_fields(out, list, immediate),
        Symbolic::Graphics(operand) => {
            match immediates::graphics_names(operand).iter().find(|known| known.0 == immediate) {
                Some((_, name)) => out.write_str(name),
                None => write!(out, "{immediate}"),
            }
        }
        Symbolic::HardwareRegister => {
            let (id, offset, size) = (immediate & 63, immediate >> 6 & 31, (immediate >> 11) + 1);
            match processor.hardware_registers().find(|&(known, _)| known == id) {
                Some((_, name)) => write!(out, "hwreg(HW_REG_{name}, {offset}, {size})"),
                None => write!(out, "hwreg({id}, {offset}, {size})"),
            }
        }
        Symbolic::Message => match processor.messages().find(|m| m.0 == immediate) {
            Some((_, name)) => write!(out, "sendmsg(MSG_{name})"),
            None => write!(out, "{immediate}"),
        },
    }
}

/// Names the fields that are not at their defaults, if that says all there is to say.
fn write_fields(out: &mut String, list: &FieldList, immediate: u16) -> fmt::Result {
    let start = out.len();
    let mut said = list.default;
    for field in list.fields.iter().filter(|f| f.get(immediate) != f.get(list.default)) {
        let value = field.get(immediate);
        out.push_str(if out.len() == start { "" } else { list.separator });
        match field.words.get(usize::from(value)) {
            Some(word) => write!(out, "{}({word})", field.name)?,
            None if field.words.is_empty() => write!(out, "{}({value})", field.name)?,
            None => break,
        }
        said = field.set(said, value);
    }
    if said != immediate || out.len() == start {
        out.truncate(start);
        write!(out, "{immediate:#x}")?;
    }
    Ok(())
}

fn write_modifier(
    out: &mut String,
    instruction: &Instruction,
    opcode: Opcode,
    key: Modifier,
    value: i32,
) -> fmt::Result {
    let name = key.name();
    match (key, modifiers::syntax(key)) {
        (_, Syntax::Flag)
        | (Modifier::Offset | Modifier::Omod | Modifier::BoundCtrl | Modifier::Th, _)
            if value == 0 =>
        {
            Ok(())
        }
        (Modifier::Omod, _) => {
            let (name, factor) = modifiers::OUTPUT_MODIFIERS[value as usize & 3];
            write!(out, " {name}:{factor}")
        }
        (Modifier::Th, _) => {
            let (prefix, names) = modifiers::temporal_hints(opcode);
            let system = instruction.modifier(Modifier::Scope) == Some(3);
            match names.get(value as usize).filter(|name| !name.is_empty()) {
                Some(&"LU" | &"WB") if system => write!(out, " th:{prefix}BYPASS"),
                Some(hint) => write!(out, " th:{prefix}{hint}"),
                None => write!(out, " th:{value}"),
            }
        }
        (Modifier::DppCtrl, _) => write_dpp_control(out, opcode, value),
        (Modifier::Dpp8, _) => write_list(out, name, value, 8, 3),
        (_, Syntax::Bits) => {
            let needed = i32::BITS - value.leading_zeros();
            let entries = opcode.modifier(key).map_or(0, |field| field.entries.into());
            write_list(out, name, value, needed.max(entries), 1)
        }
        (_, Syntax::Flag) => write!(out, " {name}"),
        (_, Syntax::Hex) => write!(out, " {name}:{value:#x}"),
        (_, Syntax::Words(words)) if (value as usize) < words.len() => {
            write!(out, " {name}:{}", words[value as usize])
        }
        _ => write!(out, " {name}:{value}"),
    }
}

fn write_list(out: &mut String, name: &str, value: i32, length: u32, bits: u32) -> fmt::Result {
    write!(out, " {name}:")?;
    for index in 0..length.max(1) {
        out.push(if index == 0 { '[' } else { ',' });
        write_decimal(out, value as u32 >> (index * bits) & ((1 << bits) - 1));
    }
    out.write_char(']')
}

fn write_dpp_control(out: &mut String, opcode: Opcode, value: i32) -> fmt::Result {
    if (0..0x100).contains(&value) {
        return write_list(out, "quad_perm", value, 4, 2);
    }
    // The control that shares a lane has two names.
    let row_share = opcode.processor().operand_rules().dpp_row_share;
    let is_spelt = |name| name != "row_share" || row_share == Some(name);
    for control in modifiers::DPP_CONTROLS.iter().filter(|c| is_spelt(c.name)) {
        let step = value.saturating_sub(control.first);
        match control.arguments {
            None if step == 0 => return write!(out, " {}", control.name),
            Some((low, high)) if (0..=high - low).contains(&step) => {
                return write!(out, " {}:{}", control.name, low + step);
            }
            _ => {}
        }
    }
    write!(out, " dpp_ctrl:{value:#x}")
}
