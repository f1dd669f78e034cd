//! Builds and starts the program that a `cargo xtask` command needs, and nothing else.
//!
//! `gen-kernel` is a newcomer's first command, so it builds only `wavesmith`, in the profile that
//! compiles fastest. The other tasks run for minutes or measure speed, so they get a release build.

use std::{
    env, io,
    process::{Command, ExitCode},
};

fn main() -> io::Result<ExitCode> {
    let mut arguments = env::args_os().skip(1).peekable();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet"]);
    match arguments.next_if(|task| task == "gen-kernel") {
        Some(_) => cargo
            .args(["--package=wavesmith-cli", "--profile=first-run", "--"])
            .args(["gemm", "--verify", "-o", "out"]),
        None => cargo.args(["--package=wavesmith-tasks", "--release", "--"]),
    };
    let status = cargo.args(arguments).status()?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
