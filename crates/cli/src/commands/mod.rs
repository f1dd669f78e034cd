//! The subcommands, one file each: an `Arguments` struct, and a `run` that returns an `Outcome`.

mod targets;

use crate::output::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Targets(targets::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Targets(arguments) => targets::run(arguments),
        }
    }
}
