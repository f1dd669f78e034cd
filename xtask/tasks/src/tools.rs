//! Running outside programs, LLVM 22's above all.

use std::{
    io::Write,
    path::Path,
    process::{Command, Output, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use wavesmith::gpu_arch::Target;

/// The root of the checkout.
pub(crate) fn workspace() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).expect("the package lies in xtask/tasks")
}

/// The Cargo that is running this task, started in the checkout.
pub(crate) fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(workspace());
    command
}

/// One of LLVM 22's programs, such as `llc` or `ld.lld`, under its Debian name.
pub(crate) fn llvm(tool: &str) -> Command {
    Command::new(format!("{tool}-22"))
}

/// `llvm-mc`, set up for `target`.
pub(crate) fn llvm_mc(target: Target) -> Command {
    let mut command = llvm("llvm-mc");
    command.args(["-triple=amdgcn-amd-amdhsa", &format!("-mcpu={}", target.processor())]);
    for (feature, setting) in [("sramecc", target.sramecc()), ("xnack", target.xnack())] {
        command.args(setting.map(|on| format!("-mattr={}{feature}", if on { '+' } else { '-' })));
    }
    command
}

/// Runs `command` on `input`, whatever its exit status.
pub(crate) fn capture(command: &mut Command, input: &[u8]) -> Result<Output> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().with_context(|| {
        format!(
            "cannot run {}; .ci/run lists the packages to install",
            command.get_program().display()
        )
    })?;
    let mut stdin = child.stdin.take().expect("standard input is piped");
    thread::scope(|scope| {
        // A program that stops reading early says why in its exit status.
        scope.spawn(move || stdin.write_all(input));
        Ok(child.wait_with_output()?)
    })
}

/// The standard output of `command` on `input`. Failure is an error that quotes what it printed.
pub(crate) fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let output = capture(command, input)?;
    let complaint = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
    ensure!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(complaint)
    );
    Ok(output.stdout)
}

/// The code object that `llvm-mc` and `ld.lld` make of `assembly`.
pub(crate) fn assemble_and_link(target: Target, assembly: &str) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let (object, linked) = (folder.path().join("kernel.o"), folder.path().join("kernel.hsaco"));
    run(
        llvm_mc(target).args(["-filetype=obj", "--fatal-warnings", "-o"]).arg(&object),
        assembly.as_bytes(),
    )?;
    run(llvm("ld.lld").args(["-shared", "--fatal-warnings", "-o"]).arg(&linked).arg(&object), b"")?;
    Ok(std::fs::read(linked)?)
}
