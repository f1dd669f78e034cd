//! Immediates written with names: `vmcnt(0)`, `hwreg(…)`, `sendmsg(…)`, `swizzle(…)`, `gpr_idx(…)`.

use gpu_arch::{FieldList, Processor};

use super::{
    Result,
    cursor::{Cursor, lower},
    error::{excerpt, refuse},
    expression::Symbols,
};
use crate::syntax::{
    immediates::{self, MESSAGE_WORDS, Symbolic},
    position,
};

/// Reads the named form of an immediate, if that is what comes next.
pub(super) fn read(
    form: Option<Symbolic>,
    cursor: &mut Cursor,
    symbols: &Symbols,
    processor: Processor,
) -> Result<Option<i64>> {
    let value = match form {
        Some(Symbolic::Fields(list)) => return fields(list, cursor, symbols),
        Some(Symbolic::HardwareRegister) if cursor.eat_call("hwreg") => {
            // LLVM also takes the names without `WAVE_` that gfx12's registers had before.
            let names = processor
                .hardware_registers()
                .flat_map(|(id, name)| [(id, name), (id, name.trim_start_matches("WAVE_"))]);
            let id = named("HW_REG_", names, cursor, symbols, 63)?;
            let (mut offset, mut size) = (0, 32);
            if cursor.eat(",") {
                offset = symbols.bounded(cursor, "the bit offset", 0, 31)?;
                cursor.expect(",")?;
                size = symbols.bounded(cursor, "the number of bits", 1, 32)?;
            }
            id | offset << 6 | (size - 1) << 11
        }
        Some(Symbolic::Message) if cursor.eat_call("sendmsg") => {
            let with_operation =
                MESSAGE_WORDS.iter().map(|&(id, w)| (id, w.trim_start_matches("MSG_")));
            let names = processor.messages().chain(with_operation);
            let mut value = named("MSG_", names, cursor, symbols, 255)?;
            for (shift, max) in [(4, 7), (8, 3)] {
                if cursor.eat(",") {
                    value |=
                        named("", MESSAGE_WORDS.iter().copied(), cursor, symbols, max)? << shift;
                }
            }
            value
        }
        Some(Symbolic::Graphics(operand)) => {
            let mut ahead = *cursor;
            let word = lower(ahead.word());
            let known =
                immediates::graphics_names(operand).into_iter().find(|known| known.1 == word);
            return Ok(known.map(|(value, _)| {
                *cursor = ahead;
                value.into()
            }));
        }
        None if cursor.eat_call("gpr_idx") => {
            let mut mask = 0;
            while !cursor.starts_with(")") {
                mask |= 1 << word(&["SRC0", "SRC1", "SRC2", "DST"], cursor)?;
                cursor.eat(",");
            }
            mask
        }
        _ => return Ok(None),
    };
    cursor.expect(")").map(|()| Some(value))
}

/// The position among `words` of the word that comes next.
pub(super) fn word(words: &[&str], cursor: &mut Cursor) -> Result<i64> {
    let start = *cursor;
    position(words, cursor.word())
        .ok_or_else(|| start.expected(&format!("one of {}", words.join(", "))))
}

/// One of `names` after `prefix`, or a number up to `max`.
fn named(
    prefix: &str,
    mut names: impl Iterator<Item = (u16, &'static str)>,
    cursor: &mut Cursor,
    symbols: &Symbols,
    max: i64,
) -> Result<i64> {
    let mut ahead = *cursor;
    let written = ahead.word().to_ascii_uppercase();
    match names.find(|(_, name)| written.strip_prefix(prefix) == Some(name)) {
        Some((id, _)) => {
            *cursor = ahead;
            Ok(id.into())
        }
        None => symbols.bounded(cursor, "the id", 0, max),
    }
}

fn fields(list: &FieldList, cursor: &mut Cursor, symbols: &Symbols) -> Result<Option<i64>> {
    let mut immediate = None;
    loop {
        let mut ahead = *cursor;
        let written = lower(ahead.word());
        if written.is_empty() || !ahead.eat("(") {
            return Ok(immediate.map(i64::from));
        }
        let saturating = written.strip_suffix("_sat");
        let Some(field) = list.fields.iter().find(|f| f.name == saturating.unwrap_or(&written))
        else {
            let names: Vec<_> = list.fields.iter().map(|field| field.name).collect();
            refuse!(Operands, "unknown field `{}`; use {}", excerpt(&written), names.join(", "));
        };
        let max = field.max().into();
        let value = match saturating {
            _ if !field.words.is_empty() => word(field.words, &mut ahead)?,
            Some(_) => symbols.bounded(&mut ahead, field.name, 0, i64::MAX)?.min(max),
            None => symbols.bounded(&mut ahead, field.name, 0, max)?,
        };
        ahead.expect(")")?;
        let _separated = ahead.eat("&") || ahead.eat(",") || ahead.eat("|");
        immediate = Some(field.set(immediate.unwrap_or(list.default), value as u16));
        *cursor = ahead;
    }
}

/// The `offset` of `ds_swizzle_b32`, after `swizzle(`.
pub(super) fn swizzle(cursor: &mut Cursor, symbols: &Symbols) -> Result<i64> {
    const MODES: &[&str] =
        &["QUAD_PERM", "BITMASK_PERM", "BROADCAST", "SWAP", "REVERSE", "FFT", "ROTATE"];
    let mode = MODES[word(MODES, cursor)? as usize];
    let argument = |cursor: &mut Cursor, low, high| {
        cursor.expect(",")?;
        symbols.bounded(cursor, "a swizzle argument", low, high)
    };
    let group = |cursor: &mut Cursor, low, high| match argument(cursor, low, high)? {
        size if size.count_ones() == 1 => Ok(size),
        size => refuse!(Value, "the swizzle's group size {size} is not a power of two"),
    };
    let masks = |and: i64, or: i64, xor: i64| and | or << 5 | xor << 10;
    let value = match mode {
        "QUAD_PERM" => (0..4)
            .try_fold(0x8000, |all, lane| argument(cursor, 0, 3).map(|v| all | v << (2 * lane)))?,
        "BROADCAST" => {
            let size: Result<i64> = group(cursor, 2, 32);
            let size = size?;
            masks(32 - size, argument(cursor, 0, size - 1)?, 0)
        }
        "SWAP" => masks(31, 0, group(cursor, 1, 16)?),
        "REVERSE" => masks(31, 0, group(cursor, 2, 32)? - 1),
        "FFT" => 0xe000 | argument(cursor, 0, 31)?,
        "ROTATE" => 0xc000 | argument(cursor, 0, 1)? << 10 | argument(cursor, 0, 31)? << 5,
        _ => {
            cursor.expect(",")?;
            let start = *cursor;
            let bit = |letter| match letter {
                b'0' => Some(0),
                b'1' => Some(masks(0, 1, 0)),
                b'p' => Some(masks(1, 0, 0)),
                b'i' => Some(masks(1, 0, 1)),
                _ => None,
            };
            let pattern = Some(cursor.string()?).filter(|pattern| pattern.len() == 5);
            let value = pattern
                .and_then(|p| p.bytes().try_fold(0, |all, letter| Some(all << 1 | bit(letter)?)));
            value.ok_or_else(|| start.expected("five of the letters 0, 1, p and i"))?
        }
    };
    cursor.expect(")").map(|()| value)
}
