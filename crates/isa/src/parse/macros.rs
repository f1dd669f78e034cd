//! Macro definitions, and the substitution of their arguments.

use std::borrow::Cow;

use super::{
    MAX_TEXT_BYTES, Result,
    cursor::{Cursor, string_length},
    error::{check_limit, excerpt, refuse},
    expression::Symbols,
    lines::Line,
};
use crate::syntax::is_symbol_byte;

const MAX_PARAMETERS: usize = 256;

/// A parameter's name and its value in one call.
pub(super) type Binding<'a> = (&'a str, Cow<'a, str>);

/// What `\@` and `\+` stand for, and how parameters are named.
#[derive(Clone, Copy)]
pub(super) struct Expansion {
    pub(super) serial: usize,
    pub(super) iteration: usize,
    /// Under `.altmacro`, a parameter needs no backslash, and `&` after it joins it to what follows.
    pub(super) alternate: bool,
}

pub(super) struct Macro {
    parameters: Vec<Parameter>,
    pub(super) body: Vec<Line>,
}

struct Parameter {
    name: String,
    default: String,
    required: bool,
    takes_the_rest: bool,
}

impl Macro {
    /// `cursor` holds what follows the name: `a, b=1, c:req, d:vararg`.
    pub(super) fn new(mut cursor: Cursor, body: &[Line]) -> Result<Self> {
        let mut parameters = Vec::new();
        cursor.eat(",");
        while !cursor.is_empty() {
            let name = cursor.name()?.to_owned();
            let qualifier = if cursor.eat(":") { cursor.word() } else { "" };
            let default =
                if cursor.eat("=") { argument(&mut cursor).to_owned() } else { String::new() };
            cursor.eat(",");
            let [required, takes_the_rest] =
                ["req", "vararg"].map(|q| qualifier.eq_ignore_ascii_case(q));
            parameters.push(Parameter { name, default, required, takes_the_rest });
            check_limit("a macro's parameter count", parameters.len(), MAX_PARAMETERS)?;
        }
        Ok(Self { parameters, body: body.to_vec() })
    }

    pub(super) fn parameter_count(&self) -> usize {
        self.parameters.len()
    }

    /// Each parameter's name and value for a call with the arguments in `cursor`. Under `.altmacro`,
    /// `alternate` has the symbols with which `%` evaluates an argument.
    pub(super) fn bind<'a>(
        &'a self,
        name: &str,
        mut cursor: Cursor<'a>,
        alternate: Option<&Symbols>,
    ) -> Result<Vec<Binding<'a>>> {
        let mut values: Vec<Binding> =
            self.parameters.iter().map(|p| (&*p.name, Cow::from(&*p.default))).collect();
        let mut position = 0;
        while !cursor.is_empty() {
            let mut ahead = cursor;
            let keyword = ahead.word();
            if !keyword.is_empty() && !ahead.starts_with("==") && ahead.eat("=") {
                let Some(found) = values.iter().position(|(known, _)| *known == keyword) else {
                    refuse!(
                        Directive,
                        "macro `{}` has no parameter `{}`",
                        excerpt(name),
                        excerpt(keyword)
                    );
                };
                (cursor, position) = (ahead, found);
            }
            let Some(parameter) = self.parameters.get(position) else {
                refuse!(
                    Directive,
                    "macro `{}` takes at most {} arguments",
                    excerpt(name),
                    values.len()
                );
            };
            let value: Cow<str> = match alternate {
                Some(symbols) if cursor.eat("%") => {
                    symbols.integer(&mut cursor)?.to_string().into()
                }
                Some(_) if let Some(text) = bracketed(&mut cursor) => text.into(),
                _ if parameter.takes_the_rest => cursor.take(cursor.rest().len()).into(),
                _ => argument(&mut cursor).into(),
            };
            if !value.is_empty() {
                values[position].1 = value;
            }
            cursor.eat(",");
            position += 1;
        }
        match self
            .parameters
            .iter()
            .zip(&values)
            .find(|(p, value)| p.required && value.1.is_empty())
        {
            Some((missing, _)) => {
                refuse!(Directive, "macro `{}` needs `{}`", excerpt(name), excerpt(&missing.name))
            }
            None => Ok(values),
        }
    }
}

/// Reads `<text>`, in which `!` makes the next character plain, if that is what comes next.
fn bracketed(cursor: &mut Cursor) -> Option<String> {
    let mut characters = cursor.rest().strip_prefix('<')?.chars();
    let mut text = String::new();
    loop {
        match characters.next()? {
            '>' => break,
            '!' => text.push(characters.next()?),
            plain => text.push(plain),
        }
    }
    cursor.take(cursor.rest().len() - characters.as_str().len());
    Some(text)
}

/// Reads one argument, without its quotes. It ends at a comma, or at a space that is not next to an
/// operator, outside parentheses.
pub(super) fn argument<'a>(cursor: &mut Cursor<'a>) -> &'a str {
    let mut ahead = *cursor;
    if ahead.starts_with("\"")
        && let Ok(text) = ahead.string()
    {
        *cursor = ahead;
        return text;
    }
    let is_operator = |byte: &u8| b"+-*/%|&^<>=!~".contains(byte);
    let bytes = cursor.rest().as_bytes();
    let (mut at, mut depth) = (0, 0_u32);
    while let Some(&byte) = bytes.get(at) {
        let mut length = 1;
        match byte {
            b'(' | b'[' => depth += 1,
            b')' | b']' => depth = depth.saturating_sub(1),
            b'"' => length = string_length(&bytes[at..]).unwrap_or(bytes.len() - at),
            b',' if depth == 0 => break,
            b' ' | b'\t' if depth == 0 => {
                length = bytes[at..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
                if !is_operator(&bytes[at - 1]) && !bytes.get(at + length).is_some_and(is_operator)
                {
                    break;
                }
            }
            _ => {}
        }
        at += length;
    }
    cursor.take(at).trim_end()
}

/// `body` with each `\name` replaced by its value, `\@` and `\+` by their numbers and `\()` by
/// nothing. `bytes` counts all text that expansion has made.
pub(super) fn substitute(
    body: &[Line],
    values: &[Binding],
    Expansion { serial, iteration, alternate }: Expansion,
    bytes: &mut usize,
) -> Result<Vec<Line>> {
    let mut count = |more: usize| {
        *bytes += more;
        check_limit("the size of the expanded text, in bytes,", *bytes, MAX_TEXT_BYTES)
    };
    let starts_name = |byte: u8| byte == b'\\' || alternate && is_symbol_byte(byte);
    let mut lines = Vec::with_capacity(body.len());
    for line in body {
        count(line.text.len())?;
        let (mut text, mut rest) = (String::with_capacity(line.text.len()), &*line.text);
        while let Some(start) = rest.bytes().position(starts_name) {
            text.push_str(&rest[..start]);
            rest = &rest[start..];
            let piece = rest.strip_prefix('\\').unwrap_or(rest);
            let (name, after) =
                piece.split_at(piece.bytes().take_while(|&b| is_symbol_byte(b)).count());
            // In `vmcnt(\vmcnt)` and `offset:\offset` the bare word is syntax. Older releases of LLVM
            // replaced no bare words, and shipped macros count on that.
            let is_syntax =
                piece.len() == rest.len() && (after.starts_with('(') || after.starts_with(":\\"));
            let binding = values.iter().find(|(known, _)| *known == name && !is_syntax);
            rest = if let Some((_, value)) = binding {
                count(value.len())?;
                text.push_str(value);
                after.strip_prefix('&').filter(|_| alternate).unwrap_or(after)
            } else if let Some(after) = piece.strip_prefix("()") {
                after
            } else if let Some(after) = piece.strip_prefix(['@', '+']) {
                text.push_str(&if piece.starts_with('@') { serial } else { iteration }.to_string());
                after
            } else {
                text.push_str(&rest[..rest.len() - after.len()]);
                after
            };
        }
        text.push_str(rest);
        lines.push(Line { text: text.into(), place: line.place.clone() });
    }
    Ok(lines)
}
