//! The settings after an instruction's operands.

use gpu_arch::{Modifier, Opcode};

use super::{
    Result,
    cursor::{Cursor, lower},
    error::{excerpt, refuse},
    expression::Symbols,
    immediate, true16,
};
use crate::syntax::{
    modifiers::{self, DATA_FORMATS, DPP_CONTROLS, NUMBER_FORMATS, Syntax, UNIFIED_FORMATS},
    position,
};

/// Reads a modifier, if that is what comes next.
pub(super) fn read(
    opcode: Opcode,
    wants_operand: bool,
    cursor: &mut Cursor,
    symbols: &Symbols,
) -> Result<Option<(Modifier, i32)>> {
    let mut ahead = *cursor;
    let written = ahead.word();
    let name = lower(written);
    let has_value = !written.is_empty() && !ahead.starts_with("::") && ahead.eat(":");
    let (key, value) = if has_value {
        valued(opcode, &name, &mut ahead, symbols)?
    } else {
        match bare(&name) {
            // `scc` and `a16` are also registers, and a label or symbol may be called `done`.
            Some((key, _))
                if wants_operand && (!accepts(opcode, key) || symbols.contains(written)) =>
            {
                return Ok(None);
            }
            Some(setting) => setting,
            None => return Ok(None),
        }
    };
    if !accepts(opcode, key) {
        let known: Vec<_> = opcode.modifiers().iter().map(|key| key.name()).collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        refuse!(
            Operands,
            "{opcode} has no modifier `{name}` on {}; it has {known}",
            opcode.processor()
        );
    }
    let field = opcode.modifier(key);
    let is_list = matches!(modifiers::syntax(key), Syntax::Bits);
    match i32::try_from(value) {
        Ok(value) if is_list || field.is_none_or(|field| field.holds(value.into())) => {
            *cursor = ahead;
            Ok(Some((key, value)))
        }
        _ => {
            refuse!(Value, "`{}` does not fit its field in {opcode}", excerpt(ahead.since(*cursor)))
        }
    }
}

fn accepts(opcode: Opcode, key: Modifier) -> bool {
    opcode.modifiers().contains(&key) || key == Modifier::OpSel && true16::has_halves(opcode)
}

fn bare(name: &str) -> Option<(Modifier, i64)> {
    let flag = |name| {
        Modifier::from_name(name).filter(|&key| matches!(modifiers::syntax(key), Syntax::Flag))
    };
    let control = DPP_CONTROLS.iter().find(|c| c.arguments.is_none() && c.name == name);
    (flag(name).map(|key| (key, 1)))
        .or_else(|| Some((flag(name.strip_prefix("no")?)?, 0)))
        .or_else(|| control.map(|control| (Modifier::DppCtrl, control.first.into())))
}

/// Reads what follows `name:`.
fn valued(
    opcode: Opcode,
    name: &str,
    cursor: &mut Cursor,
    symbols: &Symbols,
) -> Result<(Modifier, i64)> {
    if name == "quad_perm" {
        return Ok((Modifier::DppCtrl, list(cursor, symbols, 4..=4, 2)?));
    }
    if name == "mul" || name == "div" {
        let factor = symbols.integer(cursor)?;
        return match modifiers::OUTPUT_MODIFIERS.iter().position(|&known| known == (name, factor)) {
            Some(value) => Ok((Modifier::Omod, value as i64)),
            None if factor == 1 => Ok((Modifier::Omod, 0)),
            None => refuse!(Value, "there is no `{name}:{factor}`; use mul:2, mul:4 or div:2"),
        };
    }
    if DPP_CONTROLS.iter().any(|control| control.name == name) {
        let argument = symbols.integer(cursor)?;
        let value =
            DPP_CONTROLS.iter().filter(|control| control.name == name).find_map(|control| {
                let (low, high) = control.arguments?;
                let argument =
                    i32::try_from(argument).ok().filter(|value| (low..=high).contains(value))?;
                Some(control.first + argument - low)
            });
        let Some(value) = value else { refuse!(Value, "there is no `{name}:{argument}`") };
        return Ok((Modifier::DppCtrl, value.into()));
    }
    let Some(key) = Modifier::from_name(name) else {
        refuse!(Operands, "`{}` is not a modifier", excerpt(name));
    };
    let is_named =
        cursor.rest().starts_with(char::is_alphabetic) && !symbols.contains({ *cursor }.word());
    let value = match (key, modifiers::syntax(key)) {
        (Modifier::Offset, _) if cursor.eat_call("swizzle") => immediate::swizzle(cursor, symbols)?,
        (Modifier::Dpp8, _) => list(cursor, symbols, 8..=8, 3)?,
        // Old assemblers wrote `bound_ctrl:0` for the set bit, and both still mean it.
        (Modifier::BoundCtrl, _) => symbols.bounded(cursor, name, 0, 1).map(|_| 1)?,
        (Modifier::Th, _) if is_named => temporal_hint(opcode, cursor)?,
        (Modifier::Format, _) if cursor.eat("[") => format(opcode, cursor)?,
        (_, Syntax::Bits) => list(cursor, symbols, 1..=4, 1)?,
        (_, Syntax::Words(words)) if is_named => immediate::word(words, cursor)?,
        _ => symbols.integer(cursor)?,
    };
    Ok((key, value))
}

fn list(
    cursor: &mut Cursor,
    symbols: &Symbols,
    lengths: std::ops::RangeInclusive<u32>,
    bits: u32,
) -> Result<i64> {
    cursor.expect("[")?;
    let (mut value, mut length) = (0, 0);
    while length == 0 || (length < *lengths.end() && cursor.eat(",")) {
        value |= symbols.bounded(cursor, "a list entry", 0, (1 << bits) - 1)? << (length * bits);
        length += 1;
    }
    if !lengths.contains(&length) {
        return Err(cursor.expected("`,`"));
    }
    cursor.expect("]").map(|()| value)
}

fn temporal_hint(opcode: Opcode, cursor: &mut Cursor) -> Result<i64> {
    let (prefix, names) = modifiers::temporal_hints(opcode);
    let start = *cursor;
    let written = cursor.word().to_ascii_uppercase();
    let value = match written.strip_prefix(prefix) {
        None if written == "TH_DEFAULT" => Some(0),
        Some("BYPASS" | "RT_WB") => Some(3),
        Some("RT_RETURN") => Some(1),
        Some(name) if !name.is_empty() => position(names, name),
        _ => None,
    };
    value.ok_or_else(|| start.expected(&format!("a hint such as {prefix}NT")))
}

/// A typed buffer format, after `[`.
fn format(opcode: Opcode, cursor: &mut Cursor) -> Result<i64> {
    let unified = opcode.processor().operand_rules().unified_buffer_formats;
    let (start, mut data, mut number) = (*cursor, Some(1), Some(0));
    while !cursor.eat("]") {
        let written = cursor.word().to_ascii_uppercase();
        if let Some(name) = written.strip_prefix("BUF_DATA_FORMAT_") {
            data = position(DATA_FORMATS, name);
        } else if let Some(name) = written.strip_prefix("BUF_NUM_FORMAT_") {
            number = position(NUMBER_FORMATS, name);
        } else if let Some(name) = written.strip_prefix("BUF_FMT_").filter(|_| unified) {
            let (data_name, number_name) = name.rsplit_once('_').unwrap_or((name, "UNORM"));
            (data, number) =
                (position(DATA_FORMATS, data_name), position(NUMBER_FORMATS, number_name));
        } else {
            return Err(start.expected("a buffer format"));
        }
        cursor.eat(",");
    }
    let value = data.zip(number).and_then(|(data, number)| {
        if !unified || data == 0 {
            return Some(data | number << 4);
        }
        let (earlier, rest) = UNIFIED_FORMATS.split_at_checked(data as usize)?;
        let own = *rest.first().filter(|&&own| own >> number & 1 == 1)?;
        let before =
            earlier.iter().chain(&[own & ((1 << number) - 1)]).map(|m| m.count_ones()).sum::<u32>();
        Some(i64::from(before) + 1)
    });
    value.ok_or_else(|| start.expected("a buffer format"))
}
