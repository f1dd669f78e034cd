//! `wavesmith check`.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wavesmith::{
    code_object,
    isa::{Module, Program},
    sched_observers::{Finding, Severity, Strictness, check},
};

use crate::{
    files,
    output::{Outcome, bad, good, heading},
};

/// The most findings of one severity that are described. The rest are only counted.
const MOST_LISTED: usize = 1000;

/// Find missing and needless waits and nops, without running anything
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wavesmith check kernel.s\n  wavesmith check kernel.hsaco\n  \
                        wavesmith check loop.s --arch gfx942")]
pub(crate) struct Arguments {
    /// Assembly or a code object
    file: PathBuf,
    #[command(flatten)]
    rules: Rules,
    /// Leave out hints about needless waits and nops
    #[arg(long)]
    no_hints: bool,
}

/// The options that `check` and `fix` share.
#[derive(clap::Args)]
pub(super) struct Rules {
    #[command(flatten)]
    pub(super) source: crate::source::Source,
    /// Also demand the precautions that only LLVM or only a manual asks for
    #[arg(long)]
    cautious: bool,
}

impl Rules {
    pub(super) fn strictness(&self) -> Strictness {
        if self.cautious { Strictness::Cautious } else { Strictness::Required }
    }
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    let Arguments { file, rules, no_hints } = arguments;
    let bytes = files::read(&file, files::PROGRAM_LIMIT_MIB)?;
    let module = rules.source.module(&file, &bytes)?;
    let text = if code_object::is_binary(&bytes) { String::new() } else { files::decode(&bytes) };
    let shown = |finding: &Finding| !no_hints || finding.severity() != Severity::Hint;
    let report = Report::new(&file, &text, &module, rules.strictness(), shown)?;
    let [errors, notes, hints] = report.counts;
    let verdict = if errors == 0 { good("no errors") } else { bad(count(errors, "error")) };
    let summary = format!("{verdict}, {notes} undecided, {}", count(hints, "hint"));
    let json = json!({
        "target": module.target.to_string(),
        "errors": errors,
        "undecided": notes,
        "hints": hints,
        "findings": report.findings,
    });
    let text = format!("{}{}: {summary}\n", report.text, file.display());
    Ok(Outcome::new(text, json).kernel_at_fault(errors > 0))
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A module's findings, as a compiler would print them and as JSON.
pub(super) struct Report {
    pub(super) text: String,
    pub(super) findings: Vec<Value>,
    /// By [`Severity`].
    pub(super) counts: [usize; 3],
}

impl Report {
    pub(super) fn new(
        file: &Path,
        text: &str,
        module: &Module,
        strictness: Strictness,
        shown: impl Fn(&Finding) -> bool,
    ) -> Result<Self> {
        let mut code = module.programs.iter().flat_map(|program| &program.instructions);
        ensure!(code.any(|each| each.opcode().is_some()), "the file has no instructions");
        let mut report = Self { text: String::new(), findings: Vec::new(), counts: [0; 3] };
        for program in &module.programs {
            let listing = Listing { file, text, program };
            for finding in check(program, strictness).into_iter().filter(&shown) {
                let count = &mut report.counts[finding.severity() as usize];
                *count += 1;
                if *count <= MOST_LISTED {
                    report.add(&listing, &finding).context("cannot word a finding")?;
                }
            }
        }
        if report.counts.iter().any(|&count| count > MOST_LISTED) {
            writeln!(report.text, "only the first {MOST_LISTED} of each severity are listed")?;
        }
        Ok(report)
    }

    fn add(&mut self, listing: &Listing, finding: &Finding) -> std::fmt::Result {
        let severity = finding.severity();
        let label = if severity == Severity::Error {
            bad("error:")
        } else {
            heading(format_args!("{severity}:"))
        };
        listing.quote(
            &mut self.text,
            finding.instruction,
            &format!("{label} {}", finding.message),
        )?;
        if let Some(other) = finding.other {
            listing.quote(&mut self.text, other, "note: the earlier instruction is here")?;
        }
        writeln!(self.text, "    = help: {}\n", finding.help)?;
        let mut object = listing.describe(finding.instruction);
        object["severity"] = severity.to_string().into();
        object["kind"] = finding.kind.name().into();
        object["kernel"] = listing.program.name().into();
        object["message"] = finding.message.as_str().into();
        object["help"] = finding.help.as_str().into();
        object["other"] = finding.other.map(|other| listing.describe(other)).into();
        self.findings.push(object);
        Ok(())
    }
}

/// A program, and the file that it comes from.
struct Listing<'a> {
    file: &'a Path,
    /// Empty for a code object.
    text: &'a str,
    program: &'a Program,
}

impl Listing<'_> {
    fn instruction(&self, index: usize) -> String {
        self.program.instructions[index].display(&self.program.labels).to_string()
    }

    /// Writes `message` at an instruction's place, and then the instruction.
    fn quote(&self, out: &mut String, index: usize, message: &str) -> std::fmt::Result {
        let (file, instruction) = (self.file.display(), self.instruction(index));
        let Some(source) = self.program.instructions[index].source() else {
            let kernel = self.program.name().unwrap_or("code");
            return writeln!(
                out,
                "{file}: {kernel}, instruction {index}: {message}\n    {instruction}"
            );
        };
        let written = self.text.get(source.span.start as usize..source.span.end as usize);
        // A comment within the statement must not steer the terminal.
        let written = written.map(|text| text.replace(|c: char| c.is_control() && c != '\t', " "));
        writeln!(
            out,
            "{file}:{}: {message}\n    {}",
            source.line,
            written.as_ref().unwrap_or(&instruction)
        )?;
        if let Some(body) = &source.body {
            let holder = body.file.as_deref().map(|name| self.file.with_file_name(name));
            let holder = holder.as_deref().unwrap_or(self.file).display();
            writeln!(out, "{holder}:{}: note: expanded from here\n    {instruction}", body.line)?;
        }
        Ok(())
    }

    fn describe(&self, index: usize) -> Value {
        let source = self.program.instructions[index].source();
        let body = source.and_then(|source| source.body.as_ref());
        json!({
            "line": source.map(|source| source.line),
            "body": body.map(|body| json!({ "file": body.file.as_deref(), "line": body.line })),
            "index": index,
            "instruction": self.instruction(index),
        })
    }
}
