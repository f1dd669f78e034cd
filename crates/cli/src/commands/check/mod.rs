//! `wavesmith check`.

mod listing;
mod report;

use std::path::PathBuf;

use anyhow::Result;
pub(super) use report::Report;
use serde_json::json;
use wavesmith::{
    code_object,
    gpu_arch::RuleName,
    sched_observers::{
        CheckOptions, FindingKind, Severity, Strictness, check, check_without_hints,
    },
};

use crate::{
    files,
    output::{Outcome, bad, good},
};

/// Find missing and needless waits and nops, without running anything
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wavesmith check kernel.s\n  wavesmith check kernel.hsaco\n  \
                        wavesmith check loop.s --arch gfx942 --allow undecided-lds")]
pub(crate) struct Arguments {
    /// Assembly or a code object
    file: PathBuf,
    #[command(flatten)]
    rules: Rules,
    /// Leave out hints about needless waits and nops
    #[arg(long)]
    no_hints: bool,
    /// Show every finding in full, in place of the first of each rule
    #[arg(long)]
    all: bool,
}

/// The options that `check` and `fix` share.
#[derive(clap::Args)]
pub(super) struct Rules {
    #[command(flatten)]
    pub(super) source: crate::source::Source,
    /// Demand every rule and precaution on every path, as generated code obeys them
    #[arg(long)]
    cautious: bool,
    /// Leave this rule alone, by the name that its findings give in brackets; may be repeated
    #[arg(long, value_name = "RULE")]
    allow: Vec<RuleName>,
}

impl Rules {
    pub(super) fn options(&self) -> CheckOptions {
        let strictness = if self.cautious { Strictness::Cautious } else { Strictness::Required };
        CheckOptions::from(strictness).allow(self.allow.iter().copied())
    }
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    let Arguments { file, rules, no_hints, all } = arguments;
    let bytes = files::read(&file, files::PROGRAM_LIMIT_MIB)?;
    let module = rules.source.module(&file, &bytes)?;
    let text = if code_object::is_binary(&bytes) { String::new() } else { files::decode(&bytes) };
    let report = Report::new(&file, &text, &module, |program| match no_hints {
        true => check_without_hints(program, rules.options()),
        false => check(program, rules.options()),
    })?;
    let severities = [Severity::Error, Severity::Warning, Severity::Note, Severity::Hint];
    let [errors, warnings, notes, hints] =
        severities.map(|severity| report.count(|finding| finding.severity() == severity));
    let verdict = if errors == 0 { good("no errors") } else { bad(count(errors, "error")) };
    let others = [(warnings, "warning"), (notes, "note"), (hints, "hint")].into_iter();
    let others = others.filter(|&(number, _)| number > 0).map(|(number, noun)| count(number, noun));
    let summary = Vec::from_iter([verdict].into_iter().chain(others)).join(", ");
    let json = json!({
        "target": module.target.to_string(),
        "errors": errors,
        "warnings": warnings,
        "undecided": report.count(|finding| finding.kind == FindingKind::Undecided),
        "hints": hints,
        "rules": report.rules_as_json(),
        "findings": report.each_as_json(),
    });
    let findings = if all { report.in_full()? } else { report.grouped()? };
    let text = format!("{findings}{}: {summary}\n", file.display());
    Ok(Outcome::new(text, json).kernel_at_fault(errors > 0))
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
