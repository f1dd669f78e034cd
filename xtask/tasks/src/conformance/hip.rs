//! `hip-launch` against HIP's own header and library, as Debian's `libamdhip64-dev` has them.

use std::process::Command;

use anyhow::{Result, bail, ensure};
use wavesmith::hip_launch::{self, Hip, HipError};

use super::Corpus;
use crate::tools::{capture, run};

pub(super) fn check(_: &Corpus) -> Result<String> {
    let assertions = hip_launch::abi_assertions();
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("abi");
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-D__HIP_PLATFORM_AMD__", "-include", "hip/hip_runtime_api.h"]);
    // Without this the header overloads `hipMalloc`.
    compiler.arg("-D__HIP_DISABLE_CPP_FUNCTIONS__");
    compiler.args(["-x", "c++", "-", "-o"]).arg(&program);
    run(&mut compiler, assertions.as_bytes())?;
    run(&mut Command::new(&program), b"")?;
    let wrong = assertions.replace("(void**, size_t)", "(void**, unsigned)");
    ensure!(
        !capture(&mut compiler, wrong.as_bytes())?.status.success(),
        "a wrong signature compiles"
    );

    // Loading looks up every function.
    let found = match Hip::load()?.devices() {
        Ok(devices) => format!("{} devices", devices.len()),
        Err(error @ HipError::NoDevice(_)) if error.to_string().contains("simulator") => {
            "no device, and says so".to_owned()
        }
        Err(other) => bail!("without a GPU, the library gives: {other}"),
    };
    Ok(format!(
        "{} assertions hold against HIP's header; its library finds {found}",
        assertions.matches("static_assert").count()
    ))
}
