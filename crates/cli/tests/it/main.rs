//! The `wavesmith` binary, run as a user runs it.

mod asm;
mod check;
mod conventions;
mod device;
mod examples;
mod gemm_faults;
mod generating;
mod lds;
mod main_loops;
mod run;
mod spec_files;
mod time;
mod tune;

use std::{
    path::Path,
    process::{Command, Output},
};

/// Runs `wavesmith` in `folder` with these words.
fn wavesmith_in(folder: &Path, words: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_wavesmith")).current_dir(folder).args(words).output().unwrap()
}

/// Runs a command line whose words have no spaces, with `--json`: the exit status and the object.
fn json_in(folder: &Path, line: &str) -> (i32, serde_json::Value) {
    let words: Vec<_> = line.split_whitespace().chain(["--json"]).collect();
    let output = wavesmith_in(folder, &words);
    let object =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{line}: {output:?}"));
    (output.status.code().unwrap(), object)
}

/// [`json_in`], for commands that touch no file.
fn json(line: &str) -> (i32, serde_json::Value) {
    json_in(Path::new("."), line)
}
