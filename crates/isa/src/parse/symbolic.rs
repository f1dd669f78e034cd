//! Expressions that name labels, which are kept as text until the code has been laid out.

use super::{
    cursor::{Cursor, string_length},
    expression::Symbols,
};
use crate::syntax::is_symbol_byte;

/// The value of the text of a [`Value::Symbol`](crate::Value::Symbol), given that of each name in it.
/// A name comes with its relocation, as in `table@rel32@lo`, and `.` is a name too.
pub fn evaluate(text: &str, value_of: &mut dyn FnMut(&str) -> Option<i64>) -> Option<i64> {
    let text = rewrite(text, &mut |name| {
        let is_number = name.starts_with(|c: char| c.is_ascii_digit());
        if is_number { None } else { value_of(name).map(spelled) }
    });
    let mut cursor = Cursor::new(&text);
    Symbols::default().integer(&mut cursor).ok().filter(|_| cursor.is_empty())
}

/// A number as it can stand in any expression.
pub(super) fn spelled(value: i64) -> String {
    if value < 0 { format!("({value})") } else { value.to_string() }
}

/// `text` with characters as numbers, and with each word for which `replace` gives another. The
/// names of functions and relocations are not words of their own.
pub(super) fn rewrite(text: &str, replace: &mut dyn FnMut(&str) -> Option<String>) -> String {
    let (mut output, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        if let [b'\'', character, b'\'', ..] = *rest.as_bytes() {
            output.push_str(&character.to_string());
            rest = &rest[3..];
            continue;
        }
        let quoted = if first == '"' { string_length(rest.as_bytes()).unwrap_or(0) } else { 0 };
        let in_word = |byte: &u8| is_symbol_byte(*byte) || *byte == b'@';
        let length = quoted + rest.bytes().skip(quoted).take_while(in_word).count();
        let (word, after) = rest.split_at(length.max(first.len_utf8()));
        let is_name = length > 0 && !after.trim_start().starts_with('(');
        let replacement = if is_name { replace(&word.replace('"', "")) } else { None };
        output.push_str(replacement.as_deref().unwrap_or(word));
        rest = after;
    }
    output
}
