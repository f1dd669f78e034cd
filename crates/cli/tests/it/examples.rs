//! The commands that `--help` and the manual show are run, in order.

use std::{fs, path::Path};

use crate::wavesmith_in;

/// Runs each line of `text` that is a `wavesmith` command, and gives their number.
fn run_examples(text: &str) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let lines: Vec<_> =
        text.lines().filter_map(|line| line.trim().strip_prefix("wavesmith ")).collect();
    for line in &lines {
        // Pieces alternate between outside and inside single quotes.
        let pieces = line.split('\'').enumerate();
        let words = pieces.flat_map(|(index, piece)| {
            if index % 2 == 1 { vec![piece] } else { piece.split_whitespace().collect() }
        });
        let output = wavesmith_in(folder.path(), &words.collect::<Vec<_>>());
        assert!(output.status.success(), "wavesmith {line}\n{output:?}");
    }
    lines.len()
}

#[test]
fn the_examples_in_help_run() {
    for command in ["", "gemm", "attention", "softmax", "rmsnorm", "targets"] {
        let words: Vec<_> = command.split_whitespace().chain(["--help"]).collect();
        let help = String::from_utf8(wavesmith_in(Path::new("."), &words).stdout).unwrap();
        assert!(run_examples(help.split_once("Examples:").unwrap().1) >= 2, "{command}");
    }
}

#[test]
fn the_examples_in_the_manual_run() {
    let read = |page: &str| {
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page))
            .unwrap()
    };
    let blocks = |text: &str, language: &str| -> String {
        text.split("```").filter_map(|block| block.strip_prefix(language)).collect()
    };
    for page in ["../README.md", "command-line.md", "spec-files.md"] {
        assert!(run_examples(&blocks(&read(page), "sh")) >= 4, "{page}");
    }
    let settings = wavesmith::Settings::parse(&blocks(&read("spec-files.md"), "toml")).unwrap();
    wavesmith::Kernel::generate(settings.spec().unwrap()).unwrap();
}
