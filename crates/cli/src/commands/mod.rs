//! The subcommands, one file each: an `Arguments` struct, and a `run` that returns an `Outcome`.

mod lds;
mod targets;

use crate::output::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Lds(lds::Arguments),
    Targets(targets::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Lds(arguments) => lds::run(arguments),
            Self::Targets(arguments) => targets::run(arguments),
        }
    }
}
