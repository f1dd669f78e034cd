//! `cargo xtask select-check`: a library's choice is quick, and nearly as good as timing its kernels.

use std::{hint::black_box, path::PathBuf, time::Instant};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use wavesmith::{GemmProblem, Library, Spec, tuner::Simulated, wavesim::timing::Gpu};

/// Compare a library's choices for random sizes with the best of its kernels
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder that `wavesmith tune` wrote for several sizes
    #[arg(value_name = "LIBRARY_DIR")]
    library: PathBuf,
    /// How many sizes to try
    #[arg(long, value_name = "N", default_value_t = 200)]
    sizes: usize,
    /// Seeds the sizes
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

/// Sizes that are spread evenly over their logarithms. Every second has weights whose sides are
/// multiples of 64, as a model's are; the others are as ragged as the types allow.
fn problems(arguments: &Arguments, granules: [u32; 3]) -> Vec<GemmProblem> {
    let mut rng = fastrand::Rng::with_seed(arguments.seed);
    let problem = |index: usize| {
        let units = if index.is_multiple_of(2) { [64, granules[1], 64] } else { granules };
        let [m, n, k] = [(0, 7.0), (1, 0.0), (2, 7.0)].map(|(axis, least): (usize, f64)| {
            ((least + rng.f64() * (14.0 - least)).exp2() as u32).next_multiple_of(units[axis])
        });
        GemmProblem::new(m, n, k)
    };
    (0..arguments.sizes).map(problem).collect()
}

pub(crate) fn check(arguments: &Arguments) -> Result<()> {
    let start = Instant::now();
    let library = Library::open(&arguments.library)?;
    println!("opened {} kernels in {:.0?}", library.kernels().len(), start.elapsed());
    let Some(Spec::Gemm(spec)) = library.kernels()[0].spec() else {
        unreachable!("it holds GEMMs")
    };
    let (problems, gpu) = (problems(arguments, spec.size_granules()), Gpu::new(library.gpu()));

    let pass = |_| {
        let start = Instant::now();
        problems.iter().for_each(|problem| drop(black_box(library.select(black_box(problem)))));
        start.elapsed().div_f64(problems.len() as f64)
    };
    println!("a choice takes {:.2?}", (0..20).map(pass).min().unwrap_or_default());

    let mut kernels = Vec::new();
    for kernel in library.kernels() {
        kernels.push(Simulated::new(kernel.program(), kernel.spec().context("no spec")?)?);
    }
    let loss = |problem: &GemmProblem| {
        let time = |kernel: &Simulated<'_>| {
            Ok(gpu.time(&kernel.sample(&problem.clone().into())?.workload(&gpu)).microseconds)
        };
        let times = kernels.iter().map(time).collect::<Result<Vec<_>>>()?;
        let best = times.iter().copied().fold(f64::INFINITY, f64::min);
        Ok(100.0 * (times[library.select(problem)?.index] / best - 1.0))
    };
    let losses = problems.par_iter().map(loss).collect::<Result<Vec<_>>>()?;
    let mean = losses.iter().sum::<f64>() / losses.len() as f64;
    let worst = losses.iter().zip(&problems).max_by(|a, b| a.0.total_cmp(b.0));
    let (worst, problem) = worst.context("no size was tried")?;
    println!(
        "the choice is {mean:.1}% slower than the best on average, and {worst:.1}% at {problem}"
    );
    ensure!(mean <= 5.0, "the choice loses more than 5%");
    Ok(())
}
