//! Registers, constants and their input modifiers.

use gpu_arch::Processor;

use super::{
    Result,
    cursor::{Cursor, lower},
    error::{excerpt, refuse},
    expression::Symbols,
};
use crate::{Half, Labels, Operand, Register, RegisterKind, Value, syntax};

/// Reads the operands of one statement.
pub(super) struct OperandReader<'a> {
    pub(super) processor: Processor,
    pub(super) symbols: &'a Symbols,
    /// Takes the text of expressions that have no value yet.
    pub(super) labels: &'a mut Labels,
}

impl OperandReader<'_> {
    pub(super) fn operand(&mut self, cursor: &mut Cursor) -> Result<Operand> {
        if cursor.eat_call("sext") {
            let operand = self.unnegated(cursor)?;
            return cursor.expect(")").map(|()| operand.sext());
        }
        if cursor.eat_call("neg") {
            let operand = self.unnegated(cursor)?;
            return cursor.expect(")").map(|()| -operand);
        }
        // Before a constant, a minus sign is part of the constant.
        let mut ahead = *cursor;
        if ahead.eat("-") {
            let negates = ahead.starts_with("|") || { ahead }.eat_call("abs");
            if negates || self.register(&mut { ahead })?.is_some() {
                *cursor = ahead;
                return Ok(-self.unnegated(cursor)?);
            }
        }
        self.unnegated(cursor)
    }

    fn unnegated(&mut self, cursor: &mut Cursor) -> Result<Operand> {
        let close = match () {
            () if cursor.eat("|") => "|",
            () if cursor.eat_call("abs") => ")",
            () => return self.plain(cursor, false),
        };
        let operand = self.plain(cursor, close == "|")?;
        cursor.expect(close).map(|()| operand.abs())
    }

    /// Between bars, `|` ends a constant instead of joining it to another.
    fn plain(&mut self, cursor: &mut Cursor, in_bars: bool) -> Result<Operand> {
        if let Some(register) = self.register(cursor)? {
            return Ok(register);
        }
        let is_wide = cursor.eat_call("lit64");
        if is_wide || cursor.eat_call("lit") {
            let constant = self.constant(cursor, false)?;
            cursor.expect(")")?;
            return Ok(if is_wide { constant.wide_literal() } else { constant.literal() });
        }
        self.constant(cursor, in_bars)
    }

    fn constant(&mut self, cursor: &mut Cursor, in_bars: bool) -> Result<Operand> {
        if let Some(value) = float(cursor)? {
            return Ok(value.into());
        }
        let start = *cursor;
        let value =
            if in_bars { self.symbols.primary(cursor, 0) } else { self.symbols.partial(cursor) };
        Ok(match value? {
            Ok(value) => value.into(),
            Err(_) => Value::Symbol(self.labels.intern(cursor.since(start))).into(),
        })
    }

    /// Reads a register, a list of adjacent ones or `off`, if that is what comes next.
    fn register(&self, cursor: &mut Cursor) -> Result<Option<Operand>> {
        if !cursor.eat("[") {
            return self.named_register(cursor);
        }
        let mut run: Option<Register> = None;
        while run.is_none() || cursor.eat(",") {
            let next = self.named_register(cursor)?.and_then(Operand::register);
            run = Some(match (run, next.ok_or_else(|| cursor.expected("a register"))?) {
                (None, first) => first,
                (Some(run), next)
                    if next.kind() == run.kind() && next.base() == run.indices().end =>
                {
                    run.part(0, run.count() + next.count())
                }
                (Some(run), next) => {
                    refuse!(Operands, "{next} does not follow {run} in a register list")
                }
            });
        }
        cursor.expect("]").map(|()| run.map(Operand::from))
    }

    fn named_register(&self, cursor: &mut Cursor) -> Result<Option<Operand>> {
        let mut ahead = *cursor;
        let written = ahead.word();
        let word = lower(written);
        // Other letter cases are a courtesy, which yields to a symbol of that spelling.
        if word.is_empty() || (word != written && self.symbols.contains(written)) {
            return Ok(None);
        }
        let (name, mut suffix) = word.split_at(word.find('.').unwrap_or(word.len()));
        let prefix = syntax::REGISTER_PREFIXES.iter().find(|(prefix, _)| *prefix == word);
        let after_range;
        let register = if let Some((kind, index)) = syntax::numbered_register(name) {
            self.run(kind, index.into(), index.into(), written)?
        } else if let Some(&(_, kind)) = prefix.filter(|_| ahead.eat("[")) {
            let first = self.symbols.integer(&mut ahead)?;
            let last = if ahead.eat(":") { self.symbols.integer(&mut ahead)? } else { first };
            ahead.expect("]")?;
            after_range = lower(if ahead.starts_with(".") { ahead.word() } else { "" });
            suffix = &after_range;
            self.run(kind, first, last, ahead.since(*cursor))?
        } else if let Some(special) = syntax::special_register(&word) {
            special
        } else if word == "off" {
            *cursor = ahead;
            return Ok(Some(Operand::OFF));
        } else {
            return Ok(None);
        };
        let operand = match suffix {
            "" => Operand::from(register),
            ".l" => Operand::from(register).with_half(Half::Low),
            ".h" => Operand::from(register).with_half(Half::High),
            _ => return Ok(None),
        };
        *cursor = ahead;
        Ok(Some(operand))
    }

    fn run(&self, kind: RegisterKind, first: i64, last: i64, written: &str) -> Result<Register> {
        let processor = self.processor;
        let file = Register::new(kind, 0, 1).file();
        // gfx1250 reaches its other VGPRs through `s_set_vgpr_msb`.
        let limit = file.map_or(16, |file| processor.limits().registers(file).min(256));
        let spills_into_next_bank = processor.limits().vgprs > 256 && kind == RegisterKind::Vector;
        if first < 0 || last < first || last - first >= 32 {
            refuse!(Operands, "`{}` is not a range of 1 to 32 registers", excerpt(written));
        }
        if (if spills_into_next_bank { first } else { last }) >= limit.into() {
            refuse!(
                Operands,
                "`{}` is out of range: {processor} can name {limit} such registers",
                excerpt(written)
            );
        }
        Ok(Register::new(kind, first as u32, (last - first + 1) as u32))
    }
}

/// Reads a decimal float such as `-0.5` or `1e-3`, if that is what comes next.
fn float(cursor: &mut Cursor) -> Result<Option<f64>> {
    let mut ahead = *cursor;
    let sign = if ahead.eat("-") { -1.0 } else { 1.0 };
    let text = ahead.rest();
    let digits =
        |from: usize| from + text.bytes().skip(from).take_while(u8::is_ascii_digit).count();
    let whole = digits(0);
    let mut end = if text[whole..].starts_with('.') { digits(whole + 1) } else { whole };
    if whole == 0 && end <= 1 {
        return Ok(None);
    }
    if let [b'e' | b'E', sign, ..] = text.as_bytes()[end..] {
        let exponent = end + 1 + usize::from(matches!(sign, b'+' | b'-'));
        end = if digits(exponent) > exponent { digits(exponent) } else { end };
    }
    if end == whole || text.as_bytes().get(end).copied().is_some_and(syntax::is_symbol_byte) {
        return Ok(None);
    }
    let Some(value) = ahead.take(end).parse().ok().filter(|value: &f64| value.is_finite()) else {
        refuse!(Value, "`{}` is too large for a float", excerpt(&text[..end]));
    };
    *cursor = ahead;
    Ok(Some(sign * value))
}
