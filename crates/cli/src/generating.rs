//! What the commands that generate a kernel share: flags, verification, files and the summary.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use clap::builder::PossibleValuesParser;
use serde_json::json;
use wavesmith::{
    Kernel, Problem, Settings, Spec, VerifyOptions,
    codegen::Listing,
    kernels::{Extents, Split},
    tuner::{Compilation, Tuner},
};

use crate::{
    Status, device, files,
    lent::{self, LentKernel},
    output::{Outcome, bad, good, heading, note},
    report,
    rocroller::Solution,
    spec::SpecFlags,
    summary::{self, row},
    timing,
};

/// Flags that say what to do with the kernel.
#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Actions {
    /// Run the code object on the simulator, with every check on, against a CPU reference; with no
    /// problem given, on enough small ones to reach every path
    #[arg(long)]
    pub(crate) verify: bool,
    /// Run and check only this workgroup, for a problem too large to simulate; may be repeated
    #[arg(long, value_name = "XxYxZ", requires = "verify")]
    workgroup: Vec<Extents<3>>,
    /// Show the launch's simulated time, what bounds it, and where its waves stall
    #[arg(long)]
    pub(crate) time: bool,
    /// Write a page with resources, timeline, liveness, LDS banks and the listing with stalls; or the
    /// timeline alone, if the name ends in .svg
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write the kernel graph, as Graphviz if FILE ends in .dot or .gv, for `Graph::from_json` if it
    /// ends in .json, and otherwise as text
    #[arg(long, value_name = "FILE")]
    graph: Option<PathBuf>,
    /// Print the kernel as it is after this stage of generation, in place of the summary
    #[arg(long, value_name = "STAGE", value_parser = PossibleValuesParser::new(Listing::stages()))]
    #[arg(conflicts_with_all = ["load", "verify", "time", "device"], hide_possible_values = true)]
    emit: Option<String>,
    /// Verify and time the kernel on this GPU, whose target becomes the default; see `devices`
    #[arg(long, value_name = "N")]
    device: Option<u32>,
    /// Write kernel.s, kernel.hsaco and kernel.json to this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Write the kernel, seeded inputs and the expected output as a case for `wavesmith run`
    #[arg(long, value_name = "DIR")]
    save_case: Option<PathBuf>,
    /// Use this assembly or code object, such as an edited kernel.s, in place of the generated code;
    /// the spec is that of --config, or of the kernel.json beside it
    #[arg(long, value_name = "FILE")]
    load: Option<PathBuf>,
}

/// The problems that a command's flags describe. They differ only in their default sizes.
pub(crate) struct Problems {
    /// To verify or save: small and ragged.
    pub(crate) checked: Problem,
    /// To time: long enough for a steady state.
    pub(crate) timed: Problem,
    /// Seeds the data.
    pub(crate) seed: u64,
}

/// A kernel, and how long it took to make.
pub(crate) struct Generated {
    pub(crate) kernel: Kernel,
    milliseconds: f64,
    /// Whether its code was read, and so did not come by way of the spec's stages.
    is_loaded: bool,
}

impl Generated {
    fn new(spec: Spec) -> Result<Self> {
        tracing::debug!(spec = %json!(spec), "asked for");
        if let Some(LentKernel { kernel, is_stored }) = lent::kernel(&spec)? {
            return Ok(Self { kernel, milliseconds: 0.0, is_loaded: is_stored });
        }
        let start = Instant::now();
        let kernel = Kernel::generate(spec)?;
        Ok(Self { kernel, milliseconds: start.elapsed().as_secs_f64() * 1e3, is_loaded: false })
    }

    /// Puts the code in the file at `path` in place of the generated code.
    fn load(&mut self, path: &Path) -> Result<()> {
        let bytes = files::read(path, files::PROGRAM_LIMIT_MIB)?;
        let module =
            crate::source::Source::for_target(self.spec().target()).module(path, &bytes)?;
        let program = module.programs.into_iter().find(|program| program.kernel.is_some());
        let program = program.with_context(|| format!("{} holds no kernel", path.display()))?;
        // Only the words are kept: code that cannot be encoded is no fault of the generator's here.
        let loaded = self.kernel.with_program(program);
        self.kernel = loaded.map_err(|error| anyhow!("cannot load {}: {error}", path.display()))?;
        self.is_loaded = true;
        Ok(())
    }

    /// The spec, with the generator's choices filled in.
    pub(crate) fn spec(&self) -> &Spec {
        self.kernel.spec().expect("the kernel was generated from a spec")
    }

    fn summary(&self) -> Outcome {
        let Self { kernel, milliseconds, .. } = self;
        let (name, bytes) = (&kernel.description().name, kernel.code_object().len());
        let mut text = format!("{} for {}\n", heading(name), kernel.program().target);
        let rows = [summary::spec_rows(self.spec()), summary::resource_rows(kernel.program(), 0)];
        rows.iter().flatten().for_each(|(label, value)| row(&mut text, label, value));
        row(&mut text, "generated", format_args!("in {milliseconds:.1} ms, {bytes} bytes"));
        let json = json!({
            "name": name,
            "spec": self.spec(),
            "resources": kernel.resources(),
            "generate_ms": milliseconds,
        });
        Outcome::new(text, json)
    }
}

/// The three files that `-o` writes to `folder`.
pub(crate) fn kernel_files(kernel: &Kernel, folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    vec![
        (folder.join("kernel.s"), kernel.assembly().into()),
        (folder.join("kernel.hsaco"), kernel.code_object().into()),
        (folder.join("kernel.json"), kernel.manifest().into()),
    ]
}

/// Where `--load` first looks for the `kernel.json` of the code at `path`.
pub(crate) fn manifest_beside(path: &Path) -> PathBuf {
    path.with_extension("kernel.json")
}

/// `spec` with a tiling that suits `problem`, where it leaves that open.
pub(crate) fn suited(spec: Spec, problem: &Problem) -> Spec {
    best_tiling(&spec, problem).unwrap_or(spec)
}

fn best_tiling(spec: &Spec, problem: &Problem) -> Option<Spec> {
    let tuner = Tuner::new(spec.target().product());
    tuner.suit(spec, problem, Compilation::AheadOfTime).into_iter().next()
}

impl Actions {
    /// Whether other code takes the place of the generated code.
    pub(crate) fn loads(&self) -> bool {
        self.load.is_some()
    }

    /// The kernel of [`SpecFlags::settings`], as `--device` and `--load` affect it.
    pub(crate) fn generate(
        &self,
        kernel: &str,
        spec: &mut SpecFlags,
        rocroller: &Solution,
        own: impl FnOnce(&mut Settings) -> Result<()>,
    ) -> Result<Generated> {
        self.generate_for(kernel, spec, rocroller, own, None)
    }

    /// [`Self::generate`], with a tiling that suits `problem` unless a file describes the kernel.
    pub(crate) fn generate_for(
        &self,
        kernel: &str,
        spec: &mut SpecFlags,
        rocroller: &Solution,
        own: impl FnOnce(&mut Settings) -> Result<()>,
        problem: Option<Problem>,
    ) -> Result<Generated> {
        if let Some(code) = self.load.as_ref().filter(|_| spec.config.is_none()) {
            let beside = [manifest_beside(code), code.with_file_name("kernel.json")];
            spec.config = beside.into_iter().find(|path| path.exists());
            if spec.config.is_none() {
                note(format_args!(
                    "no kernel.json is beside {}, so the flags must describe it",
                    code.display()
                ));
            }
        }
        let mut settings = spec.settings(kernel, rocroller, own)?;
        self.device.map_or(Ok(()), |index| device::default_target(index, &mut settings))?;
        let is_open = spec.config.is_none() && self.load.is_none() && rocroller.is_empty();
        let asked = settings.spec()?;
        let mut generated = Generated::new(match problem.filter(|_| is_open) {
            // A workgroup can be verified by itself only if it shares its tile with no other.
            Some(problem)
                if let Spec::Gemm(gemm) = &asked
                    && gemm.split == Split::None
                    && !self.workgroup.is_empty() =>
            {
                let unsplit = gemm.clone().with_split(Split::SplitK(1));
                best_tiling(&unsplit.into(), &problem).unwrap_or(asked)
            }
            Some(problem) => suited(asked, &problem),
            None => asked,
        })?;
        self.load.as_ref().map_or(Ok(()), |path| generated.load(path))?;
        Ok(generated)
    }

    /// Verifies, times and saves a kernel as asked, and sums it up. `to_write` holds any further
    /// files. Nothing is written if the request is refused.
    pub(crate) fn run(
        &self,
        generated: &Generated,
        problems: Problems,
        mut to_write: Vec<(PathBuf, Vec<u8>)>,
    ) -> Result<Outcome> {
        let (kernel, spec) = (&generated.kernel, generated.spec());
        let Problems { checked, timed, seed } = problems;
        let mut outcome = generated.summary();
        if self.verify {
            outcome = self.verify(kernel, &checked, seed, outcome)?;
        }
        if self.time || self.report.is_some() {
            let timing = kernel.time(timed.clone())?;
            if self.time {
                row(&mut outcome.text, "timed", format_args!("at {timed}"));
                timing::add(&mut outcome, &timing, kernel.program())?;
            }
            if let Some(path) = &self.report {
                let contents = report::contents(path, kernel.program(), &timing, || {
                    let mut rows = summary::spec_rows(spec);
                    rows.push(("timed at", timed.to_string()));
                    let stages = if generated.is_loaded { Vec::new() } else { spec.listings()? };
                    Ok(report::page(kernel.program(), &timing, 0, rows, &stages))
                })?;
                to_write.push((path.clone(), contents.into()));
            }
        }
        if let Some(path) = &self.graph {
            let graph = spec.graph()?;
            let text = if files::has_extension(path, &["dot", "gv"]) {
                graph.to_dot()
            } else if files::has_extension(path, &["json"]) {
                graph.to_json()
            } else {
                graph.to_string()
            };
            to_write.push((path.clone(), text.into()));
        }
        if let Some(index) = self.device.filter(|_| outcome.status == Status::Fine) {
            outcome = device::run(index, kernel, [&checked, &timed], seed, outcome)?;
        }
        if let Some(folder) = &self.output {
            to_write.extend(kernel_files(kernel, folder));
        }
        if let Some(folder) = &self.save_case {
            let files = kernel.case(checked, seed)?.to_files();
            to_write.extend(files.into_iter().map(|(name, bytes)| (folder.join(name), bytes)));
        }

        let written = files::write_all(&to_write)?;
        if !written.is_empty() {
            row(&mut outcome.text, "wrote", written.join(", "));
        }
        outcome.json["files"] = json!(written);
        if let Some(stage) = &self.emit {
            let listing = spec.listings()?.into_iter().find(|listing| listing.stage == stage);
            outcome.text = listing.expect("the flag takes only the names of stages").text;
            outcome.json["listing"] = json!(outcome.text);
        }
        Ok(outcome)
    }

    fn verify(
        &self,
        kernel: &Kernel,
        problem: &Problem,
        seed: u64,
        mut outcome: Outcome,
    ) -> Result<Outcome> {
        let mut options = VerifyOptions::default().with_seed(seed);
        if !self.workgroup.is_empty() {
            options = options.with_workgroups(self.workgroup.iter().map(|id| id.0).collect());
        }
        // With no problem given, the flags describe the first of those that cover the kernel.
        let covering = kernel.spec().map(Spec::covering_problems).unwrap_or_default();
        let verification = if self.workgroup.is_empty() && covering.first() == Some(problem) {
            kernel.verify_all_paths(&options)?
        } else {
            kernel.verify_with(problem.clone(), &options)?
        };
        let verdict = if verification.passed() { good("passed") } else { bad("FAILED") };
        let at = &verification.problem;
        row(&mut outcome.text, "verified", format_args!("{verdict} on the simulator at {at}"));
        verification.details().iter().for_each(|line| row(&mut outcome.text, "", line));
        outcome.json["verification"] = json!(verification);
        Ok(outcome.kernel_at_fault(!verification.passed()))
    }
}
