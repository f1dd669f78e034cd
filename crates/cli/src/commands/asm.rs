//! `wavesmith asm`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use wavesmith::{code_object, isa::Program};

use crate::{files, output::Outcome, source::Source};

/// Assemble kernels into a loadable code object, without LLVM
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wavesmith asm kernel.s -o kernel.hsaco\n  \
                        wavesmith asm kernel.s --arch MI300X -o kernel.hsaco")]
pub(crate) struct Arguments {
    /// Assembly, with an .amdhsa_kernel block for each kernel
    file: PathBuf,
    /// Where to write the code object
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    source: Source,
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    let Arguments { file, output, source } = arguments;
    let (name, bytes) = (file.display(), files::read(&file, files::PROGRAM_LIMIT_MIB)?);
    ensure!(!code_object::is_binary(&bytes), "{name} is a code object already; give assembly");

    let module = source.as_written(&file, &bytes)?;
    let object = code_object::write_module(&module).with_context(|| name.to_string())?;
    files::write(&output, &object)?;

    let (target, size) = (module.named_target().to_string(), object.len());
    let kernels: Vec<_> = module.programs.iter().filter_map(Program::name).collect();
    let text = format!("{}: {} for {target}, {size} bytes\n", output.display(), kernels.join(", "));
    let json = json!({ "output": output.to_string_lossy(), "target": target.to_string(), "kernels": kernels, "bytes": size });
    Ok(Outcome::new(text, json))
}
