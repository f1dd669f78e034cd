//! Symbols, and integer expressions with the assembler's operators and precedence.

use std::cell::Cell;

use gpu_arch::Processor;
use rustc_hash::FxHashMap;

use super::{
    MAX_DEFERRED_BYTES, MAX_NESTING, ParseErrorKind, Result,
    cursor::{Cursor, lower},
    error::{check_limit, excerpt, refuse},
    operation::numeric_reference,
    symbolic::{rewrite, spelled},
};

/// An expression's value, or the first name in it that has none yet, such as a label.
pub(super) type Partial = std::result::Result<i64, String>;

enum Symbol {
    Known(i64),
    /// An expression that names symbols defined after it.
    Deferred(Box<str>),
}

/// What `.set` has defined.
#[derive(Default)]
pub(super) struct Symbols {
    /// What the functions that count registers count for.
    processor: Option<Processor>,
    values: FxHashMap<Box<str>, Symbol>,
    /// Bytes of deferred expressions read so far. Symbols that each name the next one twice would
    /// otherwise take exponential time.
    deferred_bytes: Cell<usize>,
}

/// Binary operators with their precedence. Longer ones come before their prefixes.
#[rustfmt::skip]
const OPERATORS: [(&str, u8); 19] = [
    ("||", 1), ("&&", 2), ("<<", 6), (">>", 6), ("==", 3), ("!=", 3), ("<>", 3), ("<=", 3),
    (">=", 3), ("<", 3), (">", 3), ("+", 4), ("-", 4), ("|", 5), ("^", 5), ("&", 5), ("*", 6),
    ("/", 6), ("%", 6),
];

/// The register counts, and the words with which LLVM prints `s_version`'s operand.
const PREDEFINED: [(&str, i64); 9] = [
    (".amdgcn.next_free_vgpr", 0),
    (".amdgcn.next_free_sgpr", 0),
    ("UC_VERSION_GFX7", 0),
    ("UC_VERSION_GFX10", 4),
    ("UC_VERSION_GFX11", 6),
    ("UC_VERSION_GFX12", 9),
    ("UC_VERSION_W64_BIT", 0x2000),
    ("UC_VERSION_W32_BIT", 0x4000),
    ("UC_VERSION_MDP_BIT", 0x8000),
];

impl Symbols {
    pub(super) fn new(processor: Processor) -> Self {
        let mut symbols = Self { processor: Some(processor), ..Self::default() };
        // The digits of `gfx90a` are 9, 0 and 10.
        let digits = &processor.name()[3..];
        let (major, rest) = digits.split_at(digits.len() - 2);
        for (part, digits, radix) in
            [("number", major, 10), ("minor", &rest[..1], 16), ("stepping", &rest[1..], 16)]
        {
            let value = i64::from_str_radix(digits, radix).unwrap_or_default();
            symbols.set(&format!(".amdgcn.gfx_generation_{part}"), value);
        }
        PREDEFINED.iter().for_each(|&(name, value)| symbols.set(name, value));
        symbols
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub(super) fn set(&mut self, name: &str, value: i64) {
        self.values.insert(name.into(), Symbol::Known(value));
    }

    /// Raises a known symbol to at least `value`.
    pub(super) fn raise(&mut self, name: &str, value: i64) {
        if let Some(Symbol::Known(known)) = self.values.get_mut(name) {
            *known = value.max(*known);
        }
    }

    /// Defines `name` as an expression that has no value yet.
    pub(super) fn defer(&mut self, name: &str, text: String) {
        self.values.insert(name.into(), Symbol::Deferred(text.into()));
    }

    pub(super) fn known(&self, name: &str) -> Option<i64> {
        if let Symbol::Known(value) = self.values.get(name)? { Some(*value) } else { None }
    }

    /// `text` with every symbol replaced by its definition, so that only labels remain. It must have
    /// passed [`Self::partial`], which bounds the depth and the size.
    pub(super) fn expand(&self, text: &str) -> String {
        rewrite(text, &mut |name| match self.values.get(name)? {
            Symbol::Known(value) => Some(spelled(*value)),
            Symbol::Deferred(text) => Some(format!("({})", self.expand(text))),
        })
    }

    /// Reads an expression that must have a value now.
    pub(super) fn integer(&self, cursor: &mut Cursor) -> Result<i64> {
        self.partial(cursor)?.map_err(|name| ParseErrorKind::Undefined(excerpt(&name)).into())
    }

    /// Reads an expression whose value must be from `low` to `high`.
    pub(super) fn bounded(
        &self,
        cursor: &mut Cursor,
        what: &str,
        low: i64,
        high: i64,
    ) -> Result<i64> {
        let value = self.integer(cursor)?;
        if !(low..=high).contains(&value) {
            refuse!(Value, "{what} is {value}, but must be from {low} to {high}");
        }
        Ok(value)
    }

    pub(super) fn partial(&self, cursor: &mut Cursor) -> Result<Partial> {
        self.binary(cursor, 0, 0)
    }

    fn binary(&self, cursor: &mut Cursor, above: u8, depth: usize) -> Result<Partial> {
        let mut left = self.primary(cursor, depth)?;
        while let Some(&(operator, precedence)) =
            OPERATORS.iter().find(|(o, _)| cursor.starts_with(o))
        {
            if precedence <= above {
                break;
            }
            cursor.take(operator.len());
            left = match (left, self.binary(cursor, precedence, depth)?) {
                (Ok(a), Ok(b)) => Ok(apply(operator, a, b)?),
                (Err(name), _) | (_, Err(name)) => Err(name),
            };
        }
        Ok(left)
    }

    /// Reads a number, name, call or parenthesis, with any unary operators before it.
    pub(super) fn primary(&self, cursor: &mut Cursor, depth: usize) -> Result<Partial> {
        check_limit("the nesting of an expression", depth, MAX_NESTING)?;
        let unary: Option<fn(i64) -> i64> = match cursor.rest().as_bytes() {
            [b'-', ..] => Some(i64::wrapping_neg),
            [b'+', ..] => Some(|value| value),
            [b'~', ..] => Some(|value| !value),
            [b'!', ..] => Some(|value| (value == 0).into()),
            &[b'\'', character, b'\'', ..] => {
                cursor.take(3);
                return Ok(Ok(character.into()));
            }
            _ => None,
        };
        if let Some(operator) = unary {
            cursor.take(1);
            return Ok(self.primary(cursor, depth + 1)?.map(operator));
        }
        if cursor.eat("(") {
            let value = self.binary(cursor, 0, depth + 1)?;
            return cursor.expect(")").map(|()| value);
        }
        let start = *cursor;
        let name = cursor.name().map_err(|_| start.expected("a register, number or name"))?;
        if start.rest().starts_with(|c: char| c.is_ascii_digit())
            && numeric_reference(name).is_none()
        {
            return number(name).map(Ok);
        }
        if cursor.eat("(") {
            return self.call(name, cursor, depth + 1);
        }
        if cursor.starts_with("@") {
            while cursor.eat("@") {
                cursor.word();
            }
            return Ok(Err(cursor.since(start).to_owned()));
        }
        match self.values.get(name) {
            Some(Symbol::Known(value)) => Ok(Ok(*value)),
            Some(Symbol::Deferred(text)) => {
                self.deferred_bytes.set(self.deferred_bytes.get() + 16 + text.len());
                check_limit(
                    "the text read for forward references",
                    self.deferred_bytes.get(),
                    MAX_DEFERRED_BYTES,
                )?;
                if depth == MAX_NESTING {
                    refuse!(
                        Value,
                        "`{}` is defined in terms of itself, or through more than {MAX_NESTING} others",
                        excerpt(name)
                    );
                }
                self.binary(&mut Cursor::new(text), 0, depth + 1)
            }
            None => Ok(Err(name.to_owned())),
        }
    }

    /// The functions with which compilers work out register counts.
    fn call(&self, name: &str, cursor: &mut Cursor, depth: usize) -> Result<Partial> {
        let mut arguments = vec![self.binary(cursor, 0, depth)?];
        while cursor.eat(",") {
            arguments.push(self.binary(cursor, 0, depth)?);
        }
        cursor.expect(")")?;
        let arguments = match arguments.into_iter().collect::<std::result::Result<Vec<_>, _>>() {
            Ok(arguments) => arguments,
            Err(unknown) => return Ok(Err(unknown)),
        };
        let align = |value: i64, to: i64| (value.wrapping_add(to - 1) / to).wrapping_mul(to);
        let unknown = || Ok(Err(format!("{name}(…)")));
        let Some(processor) = self.processor else { return unknown() };
        Ok(Ok(match (&*lower(name), arguments.as_slice()) {
            ("max", all) => all.iter().copied().fold(i64::MIN, i64::max),
            ("min", all) => all.iter().copied().fold(i64::MAX, i64::min),
            ("or", all) => all.iter().fold(0, |a, b| a | b),
            ("alignto", &[value, to @ 1..=i64::MAX]) => align(value, to),
            ("totalnumvgprs", &[agprs, vgprs]) => match processor.limits().unified_vector_file {
                true if agprs != 0 => align(vgprs, 4).wrapping_add(agprs),
                _ => vgprs.max(agprs),
            },
            ("extrasgprs", &[vcc, flat_scratch, xnack]) => {
                let abi = processor.abi();
                match () {
                    () if abi.allocates_sgprs && (flat_scratch != 0 || abi.architected_scratch) => {
                        6
                    }
                    () if abi.allocates_sgprs && xnack != 0 => 4,
                    () => 2 * i64::from(vcc != 0),
                }
            }
            _ => return unknown(),
        }))
    }
}

/// As in LLVM, a true comparison is -1 and `>>` shifts in zeros.
fn apply(operator: &str, a: i64, b: i64) -> Result<i64> {
    let compare = |holds: bool| -i64::from(holds);
    Ok(match operator {
        "/" | "%" if b == 0 => refuse!(Value, "{a} is divided by zero"),
        "<<" | ">>" if !(0..64).contains(&b) => refuse!(Value, "a shift by {b} is outside 0 to 63"),
        "||" => (a != 0 || b != 0).into(),
        "&&" => (a != 0 && b != 0).into(),
        "==" => compare(a == b),
        "!=" | "<>" => compare(a != b),
        "<" => compare(a < b),
        "<=" => compare(a <= b),
        ">" => compare(a > b),
        ">=" => compare(a >= b),
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "|" => a | b,
        "^" => a ^ b,
        "&" => a & b,
        "*" => a.wrapping_mul(b),
        "/" => a.wrapping_div(b),
        "%" => a.wrapping_rem(b),
        "<<" => a << b,
        _ => (a as u64 >> b) as i64,
    })
}

/// Decimal, `0x`, `0b`, or octal with a leading zero.
fn number(word: &str) -> Result<i64> {
    let text = lower(word);
    let text = text.trim_end_matches(['u', 'l']);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x', ..] => (&text[2..], 16),
        [b'0', b'b', ..] => (&text[2..], 2),
        [b'0', _, ..] => (text, 8),
        _ => (text, 10),
    };
    match u64::from_str_radix(digits, radix) {
        Ok(value) => Ok(value as i64),
        Err(_) => refuse!(Value, "`{}` is not an integer of at most 64 bits", excerpt(word)),
    }
}
