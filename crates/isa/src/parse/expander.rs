//! Conditionals, macros, repetitions and included files: decides which statements are assembled.

use std::{
    io,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{
    MAX_LINE_BYTES, MAX_NESTING, MAX_STATEMENTS, MAX_TEXT_BYTES, ParseError, ParseErrorKind,
    ParseOptions, Result,
    assembler::Assembler,
    cursor::{Cursor, lower},
    error::{check_limit, excerpt, refuse},
    lines::{self, Line},
    macros::{self, Expansion, Macro},
};
use crate::SourceLocation;

pub(super) struct Expander<'a> {
    pub(super) assembler: Assembler,
    options: ParseOptions<'a>,
    macros: FxHashMap<String, Rc<Macro>>,
    /// The outermost statement being expanded.
    call: Option<SourceLocation>,
    depth: usize,
    macro_calls: usize,
    /// `.altmacro` is in force.
    alternate: bool,
    statements: usize,
    bytes: usize,
}

/// An `.if` whose `.endif` has not been reached.
struct Conditional {
    active: bool,
    /// An arm has been taken, or the whole conditional is skipped.
    decided: bool,
    opened_at: SourceLocation,
}

/// Whether to go on with the lines of a body.
#[derive(PartialEq)]
enum Flow {
    Continue,
    /// After `.exitm` or `.end`.
    Exit,
}

impl<'a> Expander<'a> {
    pub(super) fn new(assembler: Assembler, options: ParseOptions<'a>, bytes: usize) -> Self {
        let macros = FxHashMap::default();
        Self {
            assembler,
            options,
            macros,
            call: None,
            depth: 0,
            macro_calls: 0,
            alternate: false,
            statements: 0,
            bytes,
        }
    }

    pub(super) fn run(&mut self, mut lines: &[Line]) -> Result<()> {
        let mut conditionals = Vec::new();
        while let Some(line) = lines.split_off_first() {
            let location = line.location(self.call.as_ref());
            let flow = self.line(line, &mut lines, &mut conditionals, &location);
            if flow.map_err(|error| error.at(&location))? == Flow::Exit {
                return Ok(());
            }
        }
        match conditionals.pop() {
            Some(Conditional { opened_at, .. }) => Err(unclosed(".if", ".endif").at(&opened_at)),
            None => Ok(()),
        }
    }

    fn spend(&mut self, statements: usize) -> Result<()> {
        self.statements = self.statements.saturating_add(statements);
        check_limit("the number of statements after expansion", self.statements, MAX_STATEMENTS)
    }

    fn line(
        &mut self,
        line: &Line,
        following: &mut &[Line],
        conditionals: &mut Vec<Conditional>,
        location: &SourceLocation,
    ) -> Result<Flow> {
        self.spend(1)?;
        check_limit("the length of a line, in bytes,", line.text.len(), MAX_LINE_BYTES)?;
        let statement = line.statement();
        let mut cursor = statement;
        let written = cursor.word();
        let word = lower(written);
        if conditionals.last().is_none_or(|conditional| conditional.active) {
            let mut labels = Cursor::new(&line.text);
            while let Some(name) = labels.label() {
                self.assembler.label(name, location)?;
            }
        }
        if self.conditional(&word, cursor, conditionals, location)?
            || conditionals.last().is_some_and(|conditional| !conditional.active)
        {
            return Ok(Flow::Continue);
        }
        match &*word {
            ".macro" => {
                let name = cursor.name()?;
                let body = self.block(following, &[".macro"], &[".endm", ".endmacro"])?;
                if self.macros.insert(name.to_owned(), Macro::new(cursor, body)?.into()).is_some() {
                    refuse!(Redefined, "{}", excerpt(name));
                }
            }
            ".altmacro" | ".noaltmacro" => self.alternate = word == ".altmacro",
            ".purgem" => drop(self.macros.remove(cursor.name()?)),
            ".rept" | ".rep" | ".irp" | ".irpc" => {
                let body =
                    self.block(following, &[".rept", ".rep", ".irp", ".irpc"], &[".endr"])?;
                self.repeat(&word, cursor, body, location)?;
            }
            ".include" => self.include(cursor, line, location)?,
            ".amdgpu_metadata" => {
                let body = self.block(following, &[], &[".end_amdgpu_metadata"])?;
                self.assembler.metadata(body)?;
            }
            ".exitm" | ".end" => return Ok(Flow::Exit),
            ".endm" | ".endmacro" | ".endr" => refuse!(Directive, "`{word}` closes nothing"),
            _ => match self.macros.get(written).filter(|_| !cursor.starts_with("=")).cloned() {
                Some(called) => {
                    self.spend(called.parameter_count() / 8)?;
                    let symbols = self.alternate.then_some(&self.assembler.symbols);
                    let values = called.bind(written, cursor, symbols)?;
                    let expansion = self.expansion(0);
                    self.macro_calls += 1;
                    let body =
                        macros::substitute(&called.body, &values, expansion, &mut self.bytes)?;
                    self.expand(&body, location)?;
                }
                None => self.assembler.statement(statement, location)?,
            },
        }
        Ok(Flow::Continue)
    }

    fn expansion(&self, iteration: usize) -> Expansion {
        Expansion { serial: self.macro_calls, iteration, alternate: self.alternate }
    }

    fn expand(&mut self, body: &[Line], location: &SourceLocation) -> Result<()> {
        self.depth += 1;
        check_limit("the nesting of macros, repetitions and includes", self.depth, MAX_NESTING)?;
        let outer = self.call.replace(location.clone());
        self.run(body)?;
        self.call = outer;
        self.depth -= 1;
        Ok(())
    }

    /// Takes the lines up to the matching closer from `following`.
    fn block<'l>(
        &mut self,
        following: &mut &'l [Line],
        openers: &[&str],
        closers: &[&str],
    ) -> Result<&'l [Line]> {
        let mut depth = 1;
        let end = following.iter().position(|line| {
            let word = lower(line.statement().word());
            depth += i32::from(openers.contains(&&*word)) - i32::from(closers.contains(&&*word));
            depth == 0
        });
        let end = end
            .ok_or_else(|| unclosed(openers.first().unwrap_or(&".amdgpu_metadata"), closers[0]))?;
        let body = &following[..end];
        *following = &following[end + 1..];
        self.spend(end).map(|()| body)
    }

    fn repeat(
        &mut self,
        directive: &str,
        mut cursor: Cursor,
        body: &[Line],
        location: &SourceLocation,
    ) -> Result<()> {
        let (mut name, mut values) = ("\\", Vec::new());
        let count = if directive.starts_with(".irp") {
            name = cursor.name()?;
            cursor.eat(",");
            while values.is_empty() || !cursor.is_empty() {
                values.push(macros::argument(&mut cursor));
                cursor.eat(",");
            }
            if directive == ".irpc" {
                values = values.iter().flat_map(|text| text.split_inclusive(|_| true)).collect();
            }
            values.len()
        } else {
            let count = self.assembler.symbols.bounded(&mut cursor, "the count", 0, i64::MAX)?;
            cursor.expect_end().map(|()| usize::try_from(count).unwrap_or(usize::MAX))?
        };
        // Refuse at once what cannot fit, instead of after most of it.
        let foreseen = count.saturating_mul(body.len() + 1).saturating_add(self.statements);
        check_limit("the number of statements after expansion", foreseen, MAX_STATEMENTS)?;
        self.spend(count)?;
        for iteration in 0..count {
            let value = [(name, values.get(iteration).copied().unwrap_or_default().into())];
            let lines =
                macros::substitute(body, &value, self.expansion(iteration), &mut self.bytes)?;
            self.expand(&lines, location)?;
        }
        Ok(())
    }

    fn include(
        &mut self,
        mut cursor: Cursor,
        line: &Line,
        location: &SourceLocation,
    ) -> Result<()> {
        let written = cursor.string()?;
        let (path, text) = self.find(written, line).map_err(|error| ParseErrorKind::Include {
            path: excerpt(written),
            reason: error.to_string(),
        })?;
        // Reading even an empty file costs as much as parsing a few lines.
        self.bytes = self.bytes.saturating_add(text.len().max(1024));
        check_limit("the size of the expanded text, in bytes,", self.bytes, MAX_TEXT_BYTES)?;
        let lines = lines::split(&text, Some(&path)).map_err(|error| ParseErrorKind::Include {
            path: excerpt(&path),
            reason: error.to_string(),
        })?;
        self.expand(&lines, location)
    }

    /// The path and text of the file that `line` includes. It is looked for beside the file that
    /// names it, beside the parsed text, and then in the include paths.
    fn find(&self, written: &str, line: &Line) -> io::Result<(Arc<str>, String)> {
        let Some(load) = self.options.loader else {
            return Err(io::Error::other("this text is read without access to files"));
        };
        let beside = line.place.file.as_deref().and_then(|file| Path::new(file).parent());
        let others = self.options.include_paths.iter().map(PathBuf::as_path);
        for folder in beside.into_iter().chain([Path::new("")]).chain(others) {
            let path: Arc<str> = folder.join(written).to_string_lossy().into();
            match load(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                text => return Ok((path, text?)),
            }
        }
        Err(io::Error::other("there is no such file; name its folder as an include path (-I)"))
    }

    /// Handles the statement and returns true, if it is part of a conditional.
    fn conditional(
        &self,
        word: &str,
        cursor: Cursor,
        conditionals: &mut Vec<Conditional>,
        location: &SourceLocation,
    ) -> Result<bool> {
        match (word, conditionals.last_mut()) {
            (".else" | ".elseif" | ".endif", None) => refuse!(Directive, "`{word}` has no `.if`"),
            (".endif", _) => drop(conditionals.pop()),
            (".else" | ".elseif", Some(open)) => {
                open.active = !open.decided && (word == ".else" || self.holds("", cursor)?);
                open.decided |= open.active;
            }
            (_, outer) => {
                let Some(test) = word.strip_prefix(".if") else { return Ok(false) };
                let skipped = outer.is_some_and(|outer| !outer.active);
                let active = !skipped && self.holds(test, cursor)?;
                conditionals.push(Conditional {
                    active,
                    decided: active || skipped,
                    opened_at: location.clone(),
                });
            }
        }
        Ok(true)
    }

    /// Evaluates `.if` with `test` appended.
    fn holds(&self, test: &str, mut cursor: Cursor) -> Result<bool> {
        match test {
            "def" | "ndef" | "notdef" => {
                return Ok(self.assembler.is_defined(cursor.name()?) == (test == "def"));
            }
            "b" | "nb" => return Ok(cursor.is_empty() == (test == "b")),
            "c" | "nc" | "eqs" | "nes" => {
                let (a, b) =
                    cursor.rest().split_once(',').ok_or_else(|| cursor.expected("two texts"))?;
                return Ok((a.trim() == b.trim()) == matches!(test, "c" | "eqs"));
            }
            _ => {}
        }
        let compare: fn(&i64, &i64) -> bool = match test {
            "" | "ne" => i64::ne,
            "eq" => i64::eq,
            "lt" => i64::lt,
            "le" => i64::le,
            "gt" => i64::gt,
            "ge" => i64::ge,
            _ => refuse!(Directive, "unknown directive `.if{}`", excerpt(test)),
        };
        let value = self.assembler.symbols.integer(&mut cursor)?;
        cursor.expect_end().map(|()| compare(&value, &0))
    }
}

pub(super) fn unclosed(opener: &str, closer: &str) -> ParseError {
    ParseErrorKind::Directive(format!("`{opener}` is never closed; add `{closer}`")).into()
}
