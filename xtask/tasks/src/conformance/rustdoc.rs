//! The API documentation builds without a warning.

use anyhow::Result;

use super::Corpus;
use crate::tools;

pub(super) fn check(_: &Corpus) -> Result<String> {
    let mut cargo = tools::cargo();
    cargo.args(["doc", "--workspace", "--no-deps", "--quiet"]).env("RUSTDOCFLAGS", "-D warnings");
    tools::run(&mut cargo, b"")?;
    Ok("no warnings".to_owned())
}
