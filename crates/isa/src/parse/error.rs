//! Why a text was refused.

use std::fmt;

use gpu_arch::{Processor, TargetError};

use crate::SourceLocation;

/// A fault in assembly text, with its place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ParseError(Box<(ParseErrorKind, Option<SourceLocation>)>);

impl ParseError {
    /// What is wrong.
    pub fn kind(&self) -> &ParseErrorKind {
        &self.0.0
    }

    /// The statement at fault, unless it is the text as a whole.
    pub fn location(&self) -> Option<&SourceLocation> {
        self.0.1.as_ref()
    }

    /// This at `location`, unless it has a place already.
    pub(super) fn at(mut self, location: &SourceLocation) -> Self {
        self.0.1.get_or_insert_with(|| location.clone());
        self
    }
}

impl From<ParseErrorKind> for ParseError {
    fn from(kind: ParseErrorKind) -> Self {
        Self(Box::new((kind, None)))
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location() {
            Some(location) => write!(f, "{location}: {}", self.kind()),
            None => self.kind().fmt(f),
        }
    }
}

/// The kinds of [`ParseError`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseErrorKind {
    /// Neither the text nor the caller names a GPU.
    #[error("no target is given; add an `.amdgcn_target` line, or name the GPU (--arch)")]
    NoTarget,
    /// The text names a GPU that is not supported.
    #[error(transparent)]
    Target(TargetError),
    /// The text is for another GPU than the caller, or an earlier line, says.
    #[error("the text is for {found}, not {expected}; name only one of them")]
    TargetMismatch {
        /// The processor named first.
        expected: Processor,
        /// The processor named here.
        found: Processor,
    },
    /// Text that does not follow the grammar.
    #[error("expected {expected}, found {found}")]
    Syntax {
        /// What could stand there.
        expected: String,
        /// What does.
        found: String,
    },
    /// A mnemonic that the processor lacks.
    #[error("{processor} has no instruction `{mnemonic}`{hint}")]
    UnknownInstruction {
        /// The processor.
        processor: Processor,
        /// The mnemonic as written.
        mnemonic: String,
        /// A likely mend, with its punctuation, or nothing.
        hint: String,
    },
    /// Operands or modifiers that the instruction does not take.
    #[error("{0}")]
    Operands(String),
    /// A name without a definition.
    #[error("`{0}` is not defined")]
    Undefined(String),
    /// A label, macro or kernel that is defined twice.
    #[error("`{0}` is defined twice; rename one")]
    Redefined(String),
    /// A number that does not fit, or has no value.
    #[error("{0}")]
    Value(String),
    /// A directive that is unknown, misplaced or left open, or an `.error` that was reached.
    #[error("{0}")]
    Directive(String),
    /// A file that could not be included.
    #[error("cannot include `{path}`: {reason}")]
    Include {
        /// The path as written.
        path: String,
        /// What the loader said.
        reason: String,
    },
    /// The YAML between `.amdgpu_metadata` and its end.
    #[error("the metadata cannot be read: {0}")]
    Metadata(String),
    /// One of the parser's limits.
    #[error("{what} exceeds the limit of {limit}")]
    Limit {
        /// What there is too much of.
        what: &'static str,
        /// The most allowed.
        limit: usize,
    },
}

/// The start of a user's text, short and printable enough for a message.
pub(super) fn excerpt(text: &str) -> String {
    const LENGTH: usize = 60;
    let mut start: String =
        text.chars().take(LENGTH).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(LENGTH).is_some() {
        start.push('…');
    }
    start
}

pub(super) fn check_limit(what: &'static str, amount: usize, limit: usize) -> super::Result<()> {
    if amount > limit { Err(ParseErrorKind::Limit { what, limit }.into()) } else { Ok(()) }
}

/// Returns a [`ParseError`] of a kind that holds one formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::ParseErrorKind::$kind(format!($($message)+)).into())
    };
}
pub(super) use refuse;
