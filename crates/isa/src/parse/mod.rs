//! Assembly text as programs.
//!
//! Text becomes [`lines`] without comments. The [`expander`] decides which of them count, and hands
//! their statements to the [`assembler`]. At the end, [`link`] cuts the code into programs.

mod assembler;
mod cursor;
mod data;
mod descriptor;
mod error;
mod expander;
mod expression;
mod immediate;
mod lines;
mod link;
mod listing;
mod macros;
mod modifier;
mod operand;
mod operation;
mod symbolic;
mod true16;

use std::{collections::BTreeMap, io, path::PathBuf};

pub use error::{ParseError, ParseErrorKind};
use gpu_arch::{NamedTarget, Processor, Target};
pub use symbolic::evaluate;

use self::{
    assembler::Assembler, cursor::lower, error::check_limit, expander::Expander, lines::Line,
};
use crate::{Module, Program};

/// The most text, counting included files and expanded macros.
const MAX_TEXT_BYTES: usize = 128 << 20;
const MAX_LINE_BYTES: usize = 4 << 20;
const MAX_DEFERRED_BYTES: usize = 16 << 20;
const MAX_METADATA_BYTES: usize = 16 << 20;
/// rocRoller writes whole expression trees into its metadata.
const MAX_METADATA_DEPTH: usize = 100;
/// The most statements read, counting each repetition.
const MAX_STATEMENTS: usize = 4_000_000;
const MAX_INSTRUCTIONS: usize = 1_000_000;
/// The deepest nesting of expressions, and of macros, repetitions and includes.
const MAX_NESTING: usize = 64;

type Result<T> = std::result::Result<T, ParseError>;
type Loader<'a> = &'a dyn Fn(&str) -> io::Result<String>;

/// Reads assembly that names its own target and includes no files.
pub fn parse(text: &str) -> Result<Module> {
    ParseOptions::new().parse(text)
}

/// Reads a symbol's definition as a command line gives it: `WIDTH=4`, or `MASK=(1<<5)-1`.
pub fn parse_definition(text: &str) -> Result<(String, i64)> {
    let mut cursor = cursor::Cursor::new(text);
    let name = cursor.name()?.to_owned();
    cursor.expect("=")?;
    let value = expression::Symbols::default().integer(&mut cursor)?;
    cursor.expect_end().map(|()| (name, value))
}

/// What the parser needs besides the text.
#[derive(Clone, Copy, Default)]
pub struct ParseOptions<'a> {
    target: Option<NamedTarget>,
    loader: Option<Loader<'a>>,
    include_paths: &'a [PathBuf],
    symbols: Option<&'a BTreeMap<String, i64>>,
    lift: Option<fn(&mut Program)>,
}

impl<'a> ParseOptions<'a> {
    /// No target and no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// The target of a text that names none. A text that names another processor is refused.
    #[must_use]
    pub fn target(self, target: impl Into<Option<Target>>) -> Self {
        self.named_target(target.into().map(NamedTarget::from))
    }

    /// As [`Self::target`], with a target that may be generic or an early revision.
    #[must_use]
    pub fn named_target(self, target: Option<NamedTarget>) -> Self {
        Self { target, ..self }
    }

    /// Reads the files that `.include` names. A relative path is relative to the parsed text.
    #[must_use]
    pub fn loader(self, loader: &'a dyn Fn(&str) -> io::Result<String>) -> Self {
        Self { loader: Some(loader), ..self }
    }

    /// Folders in which `.include` looks for a file that it does not find otherwise, as `-I` gives.
    #[must_use]
    pub fn include_paths(self, include_paths: &'a [PathBuf]) -> Self {
        Self { include_paths, ..self }
    }

    /// Symbols that are defined before the first line, as `--defsym` gives.
    #[must_use]
    pub fn symbols(self, symbols: &'a BTreeMap<String, i64>) -> Self {
        Self { symbols: Some(symbols), ..self }
    }

    /// Passes each program through `code_object::lift`, which reads what only machine code can
    /// tell: instructions written as `.long`, and distances written as numbers.
    #[must_use]
    pub fn lift(self, lift: fn(&mut Program)) -> Self {
        Self { lift: Some(lift), ..self }
    }

    /// Reads assembly: kernels, functions, or a bare fragment.
    pub fn parse(self, text: &str) -> Result<Module> {
        check_limit("the size of the text, in bytes,", text.len(), MAX_TEXT_BYTES)?;
        let mut lines = lines::split(text, None)?;
        let NamedTarget { target, alias } = self.choose_target(&lines)?;
        let mut assembler = Assembler::new(target);
        assembler.possible_functions = listing::to_assembly(&mut lines, text);
        for (name, &value) in self.symbols.into_iter().flatten() {
            assembler.symbols.set(name, value);
        }
        let mut expander = Expander::new(assembler, self, text.len());
        expander.run(&lines)?;
        let mut module = link::link(expander.assembler)?;
        module.alias = alias;
        if let Some(lift) = self.lift {
            module.programs.iter_mut().for_each(lift);
        }
        Ok(module)
    }

    /// Opcodes depend on the target, so it is looked for first, wherever it stands.
    fn choose_target(self, lines: &[Line]) -> Result<NamedTarget> {
        let mut named = lines.iter().filter_map(|line| {
            let mut cursor = cursor::Cursor::new(&line.text);
            let word = cursor.word();
            let names = word.eq_ignore_ascii_case(".amdgcn_target")
                || word == "amdhsa.target" && cursor.eat(":");
            let id = cursor.rest().split(' ').next().unwrap_or_default();
            names.then(|| (line.location(None), target_id(id.trim_matches(['"', '\'']))))
        });
        let Some((location, first)) = named.next() else {
            return self.target.ok_or_else(|| ParseErrorKind::NoTarget.into());
        };
        let expected = self.target.map(|expected| expected.target.processor());
        first.and_then(|first| read_as(first, expected)).map_err(|error| error.at(&location))
    }
}

/// The target of `amdgcn-amd-amdhsa--gfx942:xnack-`, whatever its vendor and environment.
fn target_id(text: &str) -> Result<NamedTarget> {
    let triple = text.split(':').next().unwrap_or_default();
    let start = lower(triple).rfind("gfx").or_else(|| Some(triple.rfind('-')? + 1));
    text[start.unwrap_or(0)..].parse().map_err(|error| ParseErrorKind::Target(error).into())
}

/// `named`, as the `expected` processor if there is one.
fn read_as(named: NamedTarget, expected: Option<Processor>) -> Result<NamedTarget> {
    let found = named.target.processor();
    let expected = expected.unwrap_or(found);
    named.read_as(expected).ok_or_else(|| ParseErrorKind::TargetMismatch { expected, found }.into())
}
