//! Reads the tokens of one statement.

use std::borrow::Cow;

use super::{ParseError, ParseErrorKind, Result, error::excerpt};
use crate::syntax::is_symbol_byte;

/// The unread rest of a statement, which never starts with a space. Copy it to look ahead.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self(text.trim())
    }

    pub(super) fn rest(self) -> &'a str {
        self.0
    }

    pub(super) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn starts_with(self, token: &str) -> bool {
        self.0.starts_with(token)
    }

    /// What was read between `earlier` and this.
    pub(super) fn since(self, earlier: Self) -> &'a str {
        earlier.0[..earlier.0.len() - self.0.len()].trim_end()
    }

    pub(super) fn take(&mut self, bytes: usize) -> &'a str {
        let (token, rest) = self.0.split_at(bytes);
        self.0 = rest.trim_start();
        token
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.starts_with(token);
        if found {
            self.take(token.len());
        }
        found
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub(super) fn expect_end(self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    pub(super) fn expected(self, what: &str) -> ParseError {
        let found = match self.0 {
            "" => "the end of the line".to_owned(),
            rest => format!("`{}`", excerpt(rest)),
        };
        ParseErrorKind::Syntax { expected: what.to_owned(), found }.into()
    }

    /// A run of letters, digits, `_`, `.` and `$`: a name or a number. It may be empty.
    pub(super) fn word(&mut self) -> &'a str {
        self.take(self.0.bytes().take_while(|&byte| is_symbol_byte(byte)).count())
    }

    /// Reads `name(`, in any letter case.
    pub(super) fn eat_call(&mut self, name: &str) -> bool {
        let mut ahead = *self;
        let found = ahead.word().eq_ignore_ascii_case(name) && ahead.eat("(");
        if found {
            *self = ahead;
        }
        found
    }

    /// A name, bare or in quotes.
    pub(super) fn name(&mut self) -> Result<&'a str> {
        if self.starts_with("\"") {
            return self.string();
        }
        match self.word() {
            "" => Err(self.expected("a name")),
            word => Ok(word),
        }
    }

    /// The text between quotes, with its escapes as written.
    pub(super) fn string(&mut self) -> Result<&'a str> {
        match string_length(self.0.as_bytes()).filter(|_| self.starts_with("\"")) {
            Some(length) => Ok(&self.take(length)[1..length - 1]),
            None => Err(self.expected("a string in quotes")),
        }
    }

    /// A label's definition: `name:`.
    pub(super) fn label(&mut self) -> Option<&'a str> {
        let mut ahead = *self;
        let name = if ahead.starts_with("\"") { ahead.string().ok()? } else { ahead.word() };
        let defines = !name.is_empty() && ahead.eat(":") && !ahead.starts_with(":");
        defines.then(|| {
            *self = ahead;
            name
        })
    }
}

/// The length, with both quotes, of the string that `text` starts with, if it ends on its line.
pub(super) fn string_length(text: &[u8]) -> Option<usize> {
    let mut escaped = false;
    for (index, &byte) in text.iter().enumerate().skip(1) {
        match byte {
            b'\n' => break,
            b'"' if !escaped => return Some(index + 1),
            _ => escaped = byte == b'\\' && !escaped,
        }
    }
    None
}

pub(super) fn lower(word: &str) -> Cow<'_, str> {
    if word.bytes().any(|byte| byte.is_ascii_uppercase()) {
        word.to_ascii_lowercase().into()
    } else {
        word.into()
    }
}
