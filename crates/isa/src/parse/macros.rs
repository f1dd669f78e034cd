//! Macro definitions, and the substitution of their arguments.

use super::{
    MAX_TEXT_BYTES, Result,
    cursor::{Cursor, string_length},
    error::{check_limit, excerpt, refuse},
    lines::Line,
};
use crate::syntax::is_symbol_byte;

const MAX_PARAMETERS: usize = 256;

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

    /// Each parameter's name and value for a call with the arguments in `cursor`.
    pub(super) fn bind<'a>(
        &'a self,
        name: &str,
        mut cursor: Cursor<'a>,
    ) -> Result<Vec<(&'a str, &'a str)>> {
        let mut values: Vec<_> = self.parameters.iter().map(|p| (&*p.name, &*p.default)).collect();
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
            let value = match parameter.takes_the_rest {
                true => cursor.take(cursor.rest().len()),
                false => argument(&mut cursor),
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

/// `body` with each `\name` replaced by its value, `\@` by `serial`, `\+` by `iteration` and `\()`
/// by nothing. `bytes` counts all text that expansion has made.
pub(super) fn substitute(
    body: &[Line],
    values: &[(&str, &str)],
    [serial, iteration]: [usize; 2],
    bytes: &mut usize,
) -> Result<Vec<Line>> {
    let mut count = |more: usize| {
        *bytes += more;
        check_limit("the size of the expanded text, in bytes,", *bytes, MAX_TEXT_BYTES)
    };
    let mut lines = Vec::with_capacity(body.len());
    for line in body {
        count(line.text.len())?;
        let mut pieces = line.text.split('\\');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) =
                piece.split_at(piece.bytes().take_while(|&b| is_symbol_byte(b)).count());
            if let Some((_, value)) = values.iter().find(|(known, _)| *known == name) {
                count(value.len())?;
                text.extend([value, rest]);
            } else if let Some(rest) = piece.strip_prefix("()") {
                text.push_str(rest);
            } else if let Some(rest) = piece.strip_prefix(['@', '+']) {
                text.extend([
                    &*if piece.starts_with('@') { serial } else { iteration }.to_string(),
                    rest,
                ]);
            } else {
                text.extend(["\\", piece]);
            }
        }
        lines.push(Line { text: text.into(), place: line.place.clone() });
    }
    Ok(lines)
}
