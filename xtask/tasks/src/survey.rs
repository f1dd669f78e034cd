//! `cargo xtask survey`: what `check` says of a folder of other people's kernels.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde_json::{Value, json};

const EXTENSIONS: [&str; 3] = ["s", "co", "hsaco"];

/// Run `check` on every kernel under a folder, and count the files that break each rule
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder; its .s, .co and .hsaco files are taken
    folder: PathBuf,
    /// The GPU of files whose paths name none; with this, a GPU in a path is passed to `check` too
    #[arg(long, value_name = "GPU")]
    arch: Option<String>,
    /// Take only every Nth file
    #[arg(long, value_name = "N", default_value = "1")]
    every: NonZeroUsize,
    /// Write each file's first finding of each rule here, as a line of JSON
    #[arg(long, value_name = "FILE")]
    findings: Option<PathBuf>,
    /// More flags for `check`
    #[arg(last = true)]
    flags: Vec<OsString>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(&arguments.folder).sort_by_file_name() {
        let path = entry?.into_path();
        if path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own == *known)) {
            files.push(path);
        }
    }
    let files: Vec<_> = files.into_iter().step_by(arguments.every.get()).collect();
    ensure!(!files.is_empty(), "{} holds no kernels", arguments.folder.display());
    let reports: Vec<Value> = files.par_iter().map(|file| check(file, arguments)).collect();
    if let Some(path) = &arguments.findings {
        fs::write(path, reports.iter().map(|report| format!("{report}\n")).collect::<String>())?;
    }
    print_tables(&reports);
    Ok(())
}

/// The last word of `path` that names a GPU.
fn named_gpu(path: &Path) -> Option<String> {
    let path = path.to_string_lossy();
    let mut words = path.split(|c: char| !c.is_ascii_alphanumeric());
    words.rfind(|word| word.starts_with("gfx")).map(str::to_owned)
}

/// The report on one file, cut down to the first finding of each rule.
fn check(file: &Path, arguments: &Arguments) -> Value {
    let mut words = ["wavesmith", "check", "--no-hints"].map(OsString::from).to_vec();
    if let Some(arch) = &arguments.arch {
        words.extend(["--arch".into(), named_gpu(file).unwrap_or_else(|| arch.clone()).into()]);
    }
    words.extend(arguments.flags.iter().cloned().chain([file.into()]));
    let (_, mut report) = cli::run_for_json(words);
    if let Some(findings) = report["findings"].as_array_mut() {
        findings.sort_by_cached_key(|finding| finding["rule"].to_string());
        findings.dedup_by_key(|finding| finding["rule"].to_string());
    }
    report["file"] = json!(file.to_string_lossy());
    report
}

fn print_tables(reports: &[Value]) {
    let having = |key: &str, report: &Value| report[key].as_u64().is_some_and(|count| count > 0);
    let unread = reports.iter().filter(|report| !report["error"].is_null()).count();
    let faulty = reports.iter().filter(|report| having("errors", report)).count();
    let warned = reports.iter().filter(|r| having("warnings", r) && !having("errors", r)).count();
    println!("| Files | Not read | With errors | With warnings only |\n|--:|--:|--:|--:|");
    println!("| {} | {unread} | {faulty} | {warned} |\n", reports.len());
    let mut files = BTreeMap::<_, usize>::new();
    for group in reports.iter().filter_map(|report| report["rules"].as_array()).flatten() {
        if let Some(key) = group["severity"].as_str().zip(group["rule"].as_str()) {
            *files.entry(key).or_default() += 1;
        }
    }
    println!("| Severity | Rule | Files |\n|---|---|--:|");
    for ((severity, rule), count) in files {
        println!("| {severity} | `{rule}` | {count} |");
    }
}
