//! The `wavesmith` command: arguments, files and reports.
//!
//! ```
//! assert_eq!(cli::run(["wavesmith", "targets", "--json"]), std::process::ExitCode::SUCCESS);
//! ```
//!
//! Programs that generate kernels want the `wavesmith` crate instead.

mod commands;
mod device;
#[doc(hidden)]
pub mod embedded;
mod files;
mod generating;
mod lent;
mod output;
mod report;
mod rocroller;
mod source;
mod spec;
mod summary;
mod timing;
mod words;

use std::{ffi::OsString, process::ExitCode};

use clap::{Args, CommandFactory, FromArgMatches, Parser};
#[doc(hidden)]
pub use output::Status;
use tracing::Level;

const AFTER_HELP: &str = "\
Examples:
  wavesmith gemm --arch gfx942 --type f16 --verify -o out
  wavesmith attention --arch MI300X --head-dim 128 --causal --verify
  wavesmith targets

Exit status: 0 fine; 1 the kernel is at fault; 2 the request or input is at fault.";

/// Generates AMD GPU kernels as scheduled machine code, and checks them without a GPU
#[derive(Parser)]
#[command(name = "wavesmith", version, after_help = AFTER_HELP, args_override_self = true)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    shared: SharedFlags,
}

#[derive(Args)]
struct SharedFlags {
    /// Print one JSON object instead of text
    #[arg(long, global = true, help_heading = "Output", display_order = 900)]
    json: bool,
    /// Log progress to standard error; repeat for more
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Output", display_order = 900)]
    verbose: u8,
}

impl Arguments {
    /// As much of [`Self::command`] as `words` need. All of it takes longer to make than many commands
    /// take to run.
    fn command_for(words: &[OsString]) -> clap::Command {
        let chosen = words.get(1).and_then(|word| commands::Command::named(word.to_str()?));
        chosen.map_or_else(Self::command, |chosen| {
            let bare = clap::Command::new("wavesmith").args_override_self(true);
            SharedFlags::augment_args(bare).subcommand(chosen)
        })
    }

    fn read(command: &mut clap::Command, words: Vec<OsString>) -> Result<Self, clap::Error> {
        let words = words::join_values(command, words);
        Self::from_arg_matches_mut(&mut command.try_get_matches_from_mut(words)?)
    }
}

/// Runs one command line, whose first word is the program's name, and prints its result.
pub fn run(words: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
    let as_json = words.iter().any(|word| word == "--json");
    let arguments = Arguments::read(&mut Arguments::command_for(&words), words);
    let status = match arguments {
        Ok(arguments) => {
            start_logging(arguments.shared.verbose);
            output::print(arguments.command.run(), arguments.shared.json)
        }
        Err(error) => output::print_usage(error, as_json),
    };
    ExitCode::from(status as u8)
}

/// As [`run`] with `--json`, but gives the object instead of printing it. This is for `xtask`.
#[doc(hidden)]
pub fn run_for_json(
    words: impl IntoIterator<Item = impl Into<OsString>>,
) -> (Status, serde_json::Value) {
    let embedded::Captured { status, json, .. } = embedded::run(words);
    (status, json)
}

fn start_logging(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => Level::INFO,
        2 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // A caller that runs several commands keeps the first subscriber.
    let _ = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .with_writer(anstream::stderr)
        .log_internal_errors(false)
        .try_init();
}
