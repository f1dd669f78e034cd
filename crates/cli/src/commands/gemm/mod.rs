//! `wavesmith gemm`.

mod config;
mod flags;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
pub(super) use flags::KernelFlags;
use flags::ProblemFlags;
use wavesmith::{GemmProblem, Settings, Spec};

use crate::{
    files,
    generating::{Actions, Generated, Problems, SpecFlags},
    output::{Outcome, note},
    rocroller::Solution,
};

const EXAMPLES: &str = "\
Examples:
  wavesmith gemm --arch gfx942 --type f16 --tile 256x256x64 -o out
  wavesmith gemm --config out/kernel.json --size 201x135x73 --beta 1 --verify
  wavesmith gemm --arch MI355X --type fp4 --mx --type-d bf16 --verify
  wavesmith gemm --layout NN --split-k 4 --epilogue 'gelu(alpha*acc + bias)' --verify
  wavesmith gemm --hgemm --trans_A T --trans_B N --mac_m 64 --mac_n 64 --mac_k 32 generate --asm gemm.s

The flags of rocRoller's GEMM client work too, as in the last example.";

/// Generate a GEMM: D = alpha·op(A)·op(B) + beta·C, column-major
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub(crate) struct Arguments {
    #[command(flatten)]
    spec: SpecFlags,
    #[command(flatten)]
    kernel: KernelFlags,
    #[command(flatten)]
    problem: ProblemFlags,
    #[command(flatten)]
    actions: Actions,
    /// Write only the assembly, to this file
    #[arg(long, value_name = "FILE")]
    asm: Option<PathBuf>,
    /// Write only the code object, to this file
    #[arg(long, value_name = "FILE")]
    co: Option<PathBuf>,
    /// Use this assembly or code object, such as an edited kernel.s, in place of the generated code;
    /// the spec is that of --config, or of the kernel.json beside it
    #[arg(long, value_name = "FILE")]
    load: Option<PathBuf>,
    #[command(flatten)]
    solution: Solution,
    #[arg(hide = true, ignore_case = true)]
    verb: Option<Verb>,
    #[arg(hide = true, required_if_eq("verb", "example"))]
    example: Option<PathBuf>,
}

/// The subcommands of rocRoller's client.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    Generate,
    Validate,
    Benchmark,
    Info,
    Example,
}

impl Arguments {
    /// Defaults, overridden in turn by the file, rocRoller's flags and our own.
    fn settings(&self) -> Result<Settings> {
        let beside_code = self.load.as_ref().map(|code| code.with_file_name("kernel.json"));
        let path = self.spec.config.clone().or(beside_code.filter(|path| path.exists()));
        let mut settings = Settings::new("gemm")?;
        let mut solution = Solution::default();
        if let Some(path) = path {
            solution = config::read(&path, &mut settings)?;
        }
        let solution = solution.overridden_by(&self.solution);
        let notes = solution.apply(&mut settings, self.spec.arch)?;
        self.spec.apply(&mut settings)?;
        self.kernel.apply(&mut settings)?;
        notes.into_iter().chain(solution.check(&settings)?).for_each(note);
        Ok(settings)
    }
}

pub(crate) fn run(mut arguments: Arguments) -> Result<Outcome> {
    let mut generated = Generated::new(&arguments.actions.targeted(arguments.settings()?)?)?;
    if let Some(path) = &arguments.load {
        let bytes = files::read(path, files::PROGRAM_LIMIT_MIB)?;
        let module = files::module(path, &bytes, Some(generated.spec().target()))?;
        let Some(program) = module.programs.into_iter().find(|program| program.kernel.is_some())
        else {
            bail!("{} holds no kernel", path.display());
        };
        generated.kernel = generated.kernel.with_program(program).with_context(|| {
            format!(
                "cannot load {}, which must have been written by wavesmith for the same spec",
                path.display()
            )
        })?;
    }
    let Spec::Gemm(spec) = generated.spec() else { unreachable!("the settings are a GEMM's") };
    let problems = Problems {
        checked: arguments.problem.problem(spec, &GemmProblem::ragged(spec))?.into(),
        timed: arguments.problem.problem(spec, &GemmProblem::new(4096, 4096, 8192))?.into(),
        seed: arguments.spec.seed(),
    };

    let mut to_write = Vec::new();
    to_write.extend(arguments.asm.map(|path| (path, generated.kernel.assembly().into())));
    to_write.extend(arguments.co.map(|path| (path, generated.kernel.code_object().into())));
    if let Some(path) = arguments.example {
        ensure!(arguments.verb == Some(Verb::Example), "unexpected argument `{}`", path.display());
        let text = config::write(&path, generated.spec())?;
        to_write.push((path, text.into()));
    }
    arguments.actions.verify |= matches!(arguments.verb, Some(Verb::Validate | Verb::Benchmark));
    arguments.actions.time |= arguments.verb == Some(Verb::Benchmark);
    arguments.actions.run(&generated, problems, to_write)
}
