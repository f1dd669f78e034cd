//! Helpers shared by the tests on assembly text.

use isa::{ParseOptions, Program};

pub(crate) fn options(target: &str) -> ParseOptions<'static> {
    ParseOptions::new().target(Some(target.parse().unwrap()))
}

#[track_caller]
pub(crate) fn parse(target: &str, text: &str) -> Program {
    options(target).parse(text).unwrap().programs.remove(0)
}

/// `text` without its lines that start with `+`.
pub(crate) fn without_additions(text: &str) -> String {
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('+')).collect()
}
