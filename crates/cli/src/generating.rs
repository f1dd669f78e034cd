//! What the commands that generate a kernel share: flags, verification, files and the summary.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use wavesmith::{
    DataType, Kernel, Problem, Settings, Spec, Target, VerifyOptions,
    codegen::{Cost, Scheduler},
    kernels::Extents,
};

use crate::{
    Status, device, files,
    output::{Outcome, bad, good, heading},
    report,
    summary::{self, row},
    timing,
};

/// Flags for the keys that every spec has.
#[derive(clap::Args)]
#[command(next_help_heading = "Kernel")]
pub(crate) struct SpecFlags {
    /// Read settings from a TOML spec file, a kernel.json or a rocRoller YAML file; flags override it
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The GPU: gfx942, MI300X, gfx942:sramecc+:xnack-, ... [default: gfx942]
    #[arg(long, value_name = "GPU")]
    pub(crate) arch: Option<Target>,
    /// The type of the inputs; `wavesmith targets` lists them [default: f16]
    #[arg(long = "type", value_name = "TYPE")]
    data_type: Option<DataType>,
    /// Waves in a workgroup, 1 to 8
    #[arg(long, value_name = "N")]
    waves: Option<u32>,
    /// The kernel's symbol
    #[arg(long)]
    name: Option<String>,
    /// sequential, round-robin, random, cooperative or priority [default: priority]
    #[arg(long, value_name = "NAME")]
    scheduler: Option<Scheduler>,
    /// The scheduler's cost function [default: linear-weighted]
    #[arg(long, value_name = "NAME")]
    cost: Option<Cost>,
    /// Seeds the random scheduler and the test data [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// Sets `key` if its flag was given.
pub(crate) fn set(settings: &mut Settings, key: &str, flag: Option<impl Serialize>) -> Result<()> {
    Ok(flag.map_or(Ok(()), |value| settings.set(key, value))?)
}

/// The text of a spec file.
pub(crate) fn read_spec_file(path: &Path) -> Result<String> {
    files::read_text(path, Settings::MAX_BYTES as u64 >> 20)
}

impl SpecFlags {
    /// The defaults of `kernel`, overridden by `--config` and then by these flags.
    pub(crate) fn settings(&self, kernel: &str) -> Result<Settings> {
        let mut settings = Settings::new(kernel)?;
        if let Some(path) = &self.config {
            settings.read(&read_spec_file(path)?).with_context(|| path.display().to_string())?;
        }
        set(&mut settings, "arch", self.arch)?;
        self.apply(&mut settings).map(|()| settings)
    }

    /// Sets all but the target.
    pub(crate) fn apply(&self, settings: &mut Settings) -> Result<()> {
        set(settings, "type", self.data_type)?;
        set(settings, "waves", self.waves)?;
        set(settings, "name", self.name.as_ref())?;
        set(settings, "scheduler", self.scheduler)?;
        set(settings, "cost", self.cost)?;
        set(settings, "seed", self.seed)
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed.unwrap_or(0)
    }
}

/// Flags that say what to do with the kernel.
#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Actions {
    /// Run the code object on the simulator, with every check on, against a CPU reference
    #[arg(long)]
    pub(crate) verify: bool,
    /// Verify only this workgroup, so that a huge problem is cheap; may be repeated
    #[arg(long, value_name = "XxYxZ", requires = "verify")]
    workgroup: Vec<Extents<3>>,
    /// Show simulated cycles and stalls on one compute unit
    #[arg(long)]
    pub(crate) time: bool,
    /// Write a page with resources, timeline, liveness, LDS banks and the listing with stalls
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write the kernel graph, as Graphviz if FILE ends in .dot and otherwise as text
    #[arg(long, value_name = "FILE")]
    graph: Option<PathBuf>,
    /// Verify and time the kernel on this GPU, whose target becomes the default; see `devices`
    #[arg(long, value_name = "N")]
    device: Option<u32>,
    /// Write kernel.s, kernel.hsaco and kernel.json to this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Write the kernel, seeded inputs and the expected output as a case for `wavesmith run`
    #[arg(long, value_name = "DIR")]
    save_case: Option<PathBuf>,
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
}

impl Generated {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let (spec, start) = (settings.spec()?, Instant::now());
        let kernel = Kernel::generate(spec)?;
        Ok(Self { kernel, milliseconds: start.elapsed().as_secs_f64() * 1e3 })
    }

    /// The spec, with the generator's choices filled in.
    pub(crate) fn spec(&self) -> &Spec {
        self.kernel.spec().expect("the kernel was generated from a spec")
    }

    fn summary(&self) -> Outcome {
        let Self { kernel, milliseconds } = self;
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

impl Actions {
    /// `settings`, for the GPU of `--device` if they name none.
    pub(crate) fn targeted(&self, mut settings: Settings) -> Result<Settings> {
        self.device.map_or(Ok(()), |index| device::default_target(index, &mut settings))?;
        Ok(settings)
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
                let rows =
                    [summary::spec_rows(spec), vec![("timed at", timed.to_string())]].concat();
                to_write
                    .push((path.clone(), report::page(kernel.program(), &timing, 0, rows).into()));
            }
        }
        if let Some(path) = &self.graph {
            let graph = spec.graph()?;
            let text =
                if files::has_extension(path, "dot") { graph.to_dot() } else { graph.to_string() };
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

        files::write_all(&to_write)?;
        let written: Vec<_> = to_write.iter().map(|(path, _)| path.display().to_string()).collect();
        if !written.is_empty() {
            row(&mut outcome.text, "wrote", written.join(", "));
        }
        outcome.json["files"] = json!(written);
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
        let verification = kernel.verify_with(problem.clone(), &options)?;
        let verdict = if verification.passed() { good("passed") } else { bad("FAILED") };
        row(&mut outcome.text, "verified", format_args!("{verdict} on the simulator at {problem}"));
        verification.runs.iter().for_each(|run| row(&mut outcome.text, "", run));
        outcome.json["verification"] = json!(verification);
        Ok(outcome.kernel_at_fault(!verification.passed()))
    }
}
