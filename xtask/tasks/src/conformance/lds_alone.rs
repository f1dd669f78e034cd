//! A project outside the workspace, depending on `ldsmodel` alone, runs its opening example.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::Corpus;
use crate::tools;

pub(super) fn check(_: &Corpus) -> Result<String> {
    let library = tools::workspace().join("crates/ldsmodel");
    let docs = fs::read_to_string(library.join("src/lib.rs"))?;
    let example = docs.split("//! ```").nth(1).context("the crate's docs have no example")?;
    let body = example.replace("//! # ", "").replace("//!", "");

    let project = tempfile::tempdir()?;
    let manifest = project.path().join("Cargo.toml");
    let package = "[package]\nname = \"outside\"\nedition = \"2024\"\n[workspace]";
    fs::write(&manifest, format!("{package}\n[dependencies]\nldsmodel.path = {library:?}\n"))?;
    fs::copy(tools::workspace().join("Cargo.lock"), project.path().join("Cargo.lock"))?;
    fs::create_dir(project.path().join("src"))?;
    let main = format!("fn main() -> Result<(), ldsmodel::Error> {{{body}}}");
    fs::write(project.path().join("src/main.rs"), main)?;

    let mut cargo = tools::cargo();
    cargo.args(["run", "--offline", "--quiet", "--manifest-path"]).arg(&manifest);
    let printed = String::from_utf8(tools::run(&mut cargo, b"")?)?;
    ensure!(printed.contains("byte ^"), "the example printed no swizzle: {printed}");
    Ok(format!("the example prints {}", printed.trim()))
}
