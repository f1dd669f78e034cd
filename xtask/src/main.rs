//! Development tasks: table generation, conformance, sweeps and benchmarks.

mod bench;
mod conformance;
mod hazards_page;
mod mutate;
mod sweep;
mod targets_page;
mod tools;
mod tuning;

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generate a GEMM and verify it: `wavesmith gemm --verify -o out ARGS`
    #[command(disable_help_flag = true)]
    GenKernel {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    Conformance(conformance::Arguments),
    Sweep(sweep::Arguments),
    Bench(bench::Arguments),
    /// Act as the `wavesmith` command, so that `bench` can time a whole process
    #[command(hide = true, disable_help_flag = true)]
    Wavesmith {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Compare the tuner with an exhaustive search on ten problems; it takes minutes
    TuneCheck,
    Mutate(mutate::Arguments),
    /// Write docs/targets.md from what the generator accepts
    TargetsPage,
    /// Write the tables of docs/hazards.md from the hazard rows
    HazardsPage,
    /// Derive the opcode tables from LLVM 22 again
    Opcodes,
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        Task::GenKernel { arguments } => {
            return Ok(wavesmith(&["gemm", "--verify", "-o", "out"], arguments));
        }
        Task::Wavesmith { arguments } => return Ok(wavesmith(&[], arguments)),
        Task::Bench(arguments) => bench::run(&arguments)?,
        Task::Conformance(arguments) => conformance::run(&arguments)?,
        Task::Sweep(arguments) => sweep::run(&arguments)?,
        Task::TuneCheck => tuning::check()?,
        Task::Mutate(arguments) => mutate::run(&arguments)?,
        Task::TargetsPage => targets_page::write()?,
        Task::HazardsPage => hazards_page::write()?,
        Task::Opcodes => opcode_tables::update()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn wavesmith(first: &[&str], rest: Vec<OsString>) -> ExitCode {
    cli::run(["wavesmith"].iter().chain(first).map(OsString::from).chain(rest))
}
