//! Splits a text into lines without comments.

use std::{ops::Range, sync::Arc};

use super::{
    MAX_STATEMENTS, ParseError, ParseErrorKind, Result,
    cursor::{Cursor, string_length},
    error::check_limit,
};
use crate::{BodyLocation, SourceLocation};

/// A line that holds something.
#[derive(Clone, Debug)]
pub(super) struct Line {
    /// Its text with its indentation, and with spaces in place of comments.
    pub(super) text: Box<str>,
    /// Where it is written. The span is that of its statement, after any labels.
    pub(super) place: BodyLocation,
}

impl Line {
    /// The text after any labels.
    pub(super) fn statement(&self) -> Cursor<'_> {
        after_labels(&self.text)
    }

    /// Its place, when `call` is the outermost statement being expanded.
    pub(super) fn location(&self, call: Option<&SourceLocation>) -> SourceLocation {
        match call {
            Some(call) => SourceLocation { body: Some(self.place.clone()), ..call.clone() },
            None => {
                SourceLocation { line: self.place.line, span: self.place.span.clone(), body: None }
            }
        }
    }
}

fn after_labels(text: &str) -> Cursor<'_> {
    let mut cursor = Cursor::new(text);
    while cursor.label().is_some() {}
    cursor
}

/// The lines of `text`, which is shorter than 4 GiB.
pub(super) fn split(text: &str, file: Option<&Arc<str>>) -> Result<Vec<Line>> {
    // A lone CR ends a line too, as in LLVM. Every byte keeps its place.
    let text = &text.replace("\r\n", " \n").replace('\r', "\n");
    let mut lines = Vec::new();
    let mut start = 0;
    for (raw, line) in blank_comments(text)?.split('\n').zip(1..) {
        let text = raw.trim_end();
        if !text.is_empty() {
            let end = start + text.len() as u32;
            let span = end - after_labels(text).rest().len() as u32..end;
            lines.push(Line {
                text: text.into(),
                place: BodyLocation { file: file.cloned(), line, span },
            });
        }
        check_limit("the number of statements", lines.len(), MAX_STATEMENTS)?;
        start += raw.len() as u32 + 1;
    }
    Ok(lines)
}

/// `text` with spaces for comments (`;`, `//`, `/* */`, and `#` first on a line), so that every
/// other byte stays in its place.
fn blank_comments(text: &str) -> Result<String> {
    let bytes = text.as_bytes();
    let mut clean = String::with_capacity(text.len());
    let mut blank = |comment: Range<usize>| {
        clean.push_str(&text[clean.len()..comment.start]);
        clean.extend(bytes[comment].iter().map(|&byte| if byte == b'\n' { '\n' } else { ' ' }));
    };
    let mut at = text.len() - text.trim_start_matches('\u{feff}').len();
    blank(0..at);
    let mut first_on_line = true;
    while at < bytes.len() {
        let rest = &bytes[at..];
        let line_length = || rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
        let comment = match rest {
            [b';', ..] | [b'/', b'/', ..] => line_length(),
            [b'#', ..] if first_on_line => line_length(),
            [b'/', b'*', ..] => {
                text[at + 2..].find("*/").ok_or_else(|| open_comment(text, at))? + 4
            }
            _ => 0,
        };
        if comment > 0 {
            blank(at..at + comment);
            at += comment;
        } else {
            first_on_line = rest[0] == b'\n' || (first_on_line && rest[0].is_ascii_whitespace());
            at += match rest {
                [b'"', ..] => string_length(rest).unwrap_or_else(line_length),
                [b'\'', b' '..=b'~', b'\'', ..] => 3,
                _ => 1,
            };
        }
    }
    blank(text.len()..text.len());
    Ok(clean)
}

fn open_comment(text: &str, at: usize) -> ParseError {
    let line = text[..at].matches('\n').count() as u32 + 1;
    let kind =
        ParseErrorKind::Syntax { expected: "`*/`".into(), found: "the end of the file".into() };
    ParseError::from(kind).at(&SourceLocation { line, span: at as u32..at as u32 + 2, body: None })
}
