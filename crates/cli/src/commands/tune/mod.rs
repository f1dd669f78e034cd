//! `wavesmith tune`.

mod library;
mod problems;

use std::{
    fmt::Write,
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use library::Library;
use serde_json::json;
use wavesmith::{
    GemmProblem, GemmSpec, Kernel, Spec,
    gpu_arch::Product,
    kernels::Extents,
    tuner::{Candidate, Limit, Tuner},
};

use super::gemm::KernelFlags;
use crate::{
    files,
    generating::kernel_files,
    output::{Outcome, heading},
    rocroller::Solution,
    spec::SpecFlags,
};

/// Choose a GEMM's tile, waves, instruction, pipeline depth and split for a problem
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wavesmith tune --arch MI300X --type f16 --size 16x8192x8192 -o out
  wavesmith tune --arch MI355X --type fp4 --mx --waves 4 --size 4096x4096x4096
  wavesmith tune --arch MI325X --type bf16 --problems sizes.txt -o library

A tiling flag pins that choice; the others are searched.")]
pub(crate) struct Arguments {
    /// The problem; repeat it to build a library
    #[arg(long, value_name = "MxNxK", required_unless_present = "problems")]
    size: Vec<Extents<3>>,
    /// Independent products of each --size
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "problems")]
    batch: u32,
    /// The factor of C; unless it is 0, the time includes reading C
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    beta: f64,
    /// Build a library for this list: a line of MxNxK, or MxNxKxBATCH, for each problem
    #[arg(long, value_name = "FILE")]
    problems: Option<PathBuf>,
    /// The shader clock to assume [default: what the GPU sustains in a large GEMM]
    #[arg(long, value_name = "MHZ")]
    clock: Option<NonZeroU32>,
    /// Time every candidate instead of pruning
    #[arg(long)]
    exhaustive: bool,
    /// Write the best kernel, or the library, to this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    spec: SpecFlags,
    #[command(flatten)]
    kernel: KernelFlags,
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    let own = |settings: &mut _| arguments.kernel.apply(settings);
    let settings = arguments.spec.settings("gemm", &Solution::default(), own)?;
    let Spec::Gemm(spec) = settings.spec()? else { unreachable!("the settings are a GEMM's") };
    let gpu = spec.target.product();
    let tuner = Tuner::new(gpu).with_exhaustive(arguments.exhaustive);
    let tuner = arguments.clock.map_or(tuner, |clock| tuner.with_clock_mhz(clock));

    let sized =
        |&Extents([m, n, k]): &Extents<3>| GemmProblem::new(m, n, k).with_batch(arguments.batch);
    let mut problems: Vec<_> = arguments.size.iter().map(sized).collect();
    if let Some(path) = &arguments.problems {
        let listed = problems::parse(&files::read_text(path, 16)?);
        problems.extend(listed.with_context(|| path.display().to_string())?);
    }
    problems.iter_mut().for_each(|problem| problem.beta = arguments.beta);
    let job = Job { tuner, gpu, spec, output: arguments.output.as_deref() };
    match (&problems[..], &arguments.problems) {
        ([problem], None) => job.rank(problem),
        _ => job.build_library(&problems),
    }
}

struct Job<'a> {
    tuner: Tuner,
    gpu: &'static Product,
    spec: GemmSpec,
    output: Option<&'a Path>,
}

fn size(GemmProblem { m, n, k, batch, .. }: &GemmProblem) -> String {
    if *batch == 1 { format!("{m}x{n}x{k}") } else { format!("{m}x{n}x{k}, batch {batch}") }
}

fn shown(choice: Option<impl ToString>) -> String {
    choice.map_or_else(String::new, |choice| choice.to_string())
}

impl Job<'_> {
    fn title(&self, what: &str) -> String {
        let (GemmSpec { type_a, layout, .. }, Product { name, units, .. }) = (&self.spec, self.gpu);
        let title = heading(format!("{type_a} {layout} {what} on the {name}"));
        format!("{title} ({units} compute units), estimated by the timing model\n")
    }

    /// Writes the files that `contents` gives for the output folder, if there is one.
    fn save(
        &self,
        mut outcome: Outcome,
        contents: impl FnOnce(&Path) -> Result<Vec<(PathBuf, Vec<u8>)>>,
    ) -> Result<Outcome> {
        let Some(folder) = self.output else { return Ok(outcome) };
        let written = files::write_all(&contents(folder)?)?;
        writeln!(outcome.text, "wrote {} files to {}", written.len(), folder.display())?;
        outcome.json["files"] = written.into();
        Ok(outcome)
    }

    fn rank(&self, problem: &GemmProblem) -> Result<Outcome> {
        let start = Instant::now();
        let ranking = self.tuner.tune(&self.spec, problem)?;
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        let mut text = self.title(&size(problem));
        text += "  tile         waves instruction stages split        workgroups  loop         µs  TFLOP/s   MHz limit\n";
        for candidate in ranking.candidates() {
            let Candidate { spec, workgroups, microseconds, tflops, clock_mhz, .. } = candidate;
            writeln!(
                text,
                "  {:12} {:>5} {:11} {:>6} {:12} {workgroups:10} {:4.0}% {microseconds:10.1} {tflops:8.1} {clock_mhz:5} {}",
                shown(spec.tile),
                shown(spec.waves),
                shown(spec.instruction),
                shown(spec.stages),
                spec.split.to_string(),
                100.0 * candidate.mfma_busy,
                if candidate.limit == Limit::Memory { "memory" } else { "compute" },
            )?;
        }
        let (best, timed, considered) = (ranking.best(), ranking.timed(), ranking.considered());
        let (assumed, peak) = (best.clock_mhz, self.gpu.peak_mhz);
        writeln!(text, "assumed clock: {assumed} MHz, of a peak of {peak}; --clock sets it")?;
        writeln!(text, "timed {timed} of {considered} kernels in {milliseconds:.0} ms")?;
        let json = json!({
            "gpu": self.gpu.name,
            "clock_mhz": assumed,
            "best": best,
            "ranking": ranking.candidates(),
            "considered": considered,
            "timed": timed,
            "generate_ms": milliseconds,
        });
        self.save(Outcome::new(text, json), |folder| {
            Ok(kernel_files(&Kernel::generate(best.spec.clone())?, folder))
        })
    }

    fn build_library(&self, problems: &[GemmProblem]) -> Result<Outcome> {
        let start = Instant::now();
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {eta} left: {msg}")?;
        let progress = ProgressBar::new(problems.len() as u64).with_style(style);
        let progress = progress.with_finish(ProgressFinish::AndClear);
        let mut library = Library::default();
        let mut text = self.title("library");
        writeln!(text, "  {:28} {:>10} {:>8} {:>5}  kernel", "problem", "µs", "TFLOP/s", "MHz")?;
        for (position, problem) in problems.iter().enumerate() {
            progress.set_message(size(problem));
            if !problems[..position].contains(problem) {
                let ranking =
                    self.tuner.tune(&self.spec, problem).with_context(|| size(problem))?;
                let best @ Candidate { microseconds, tflops, clock_mhz, .. } = ranking.best();
                let (size, name) = (size(problem), library.add(problem, best));
                writeln!(
                    text,
                    "  {size:28} {microseconds:10.1} {tflops:8.1} {clock_mhz:5}  {name}"
                )?;
            }
            progress.inc(1);
        }
        let seconds = start.elapsed().as_secs_f64();
        writeln!(text, "kernels: {}, chosen in {seconds:.1} s", library.kernel_count())?;
        let mut json = library.index(self.gpu.name);
        json["generate_ms"] = json!(seconds * 1e3);
        self.save(Outcome::new(text, json), |folder| library.files(self.gpu.name, folder))
    }
}
