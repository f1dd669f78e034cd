//! Quantised, skinny and expert GEMMs, as `tune` makes them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use wavesmith::{
    DataType::{self, Bf16, F16, Fp4, Fp8, I4},
    GemmProblem, GemmSpec, Kernel, MoeProblem, MoeSpec, Problem, Spec, Target,
    kernels::{Data, Extents, Scales},
    tuner::{Candidate, Compilation, Simulated, Tuner},
    wavesim::{
        Case,
        timing::{Cycles, Gpu, Rounds, Traffic, Workload},
    },
};

use crate::bench::heading;

const GPUS: [&str; 2] = ["MI300X", "MI355X"];
/// The outputs and inputs of the widest layers of Llama 3 70B and 405B.
const LAYERS: [[u32; 2]; 2] = [[28672, 8192], [53248, 16384]];
const LARGE: [u32; 3] = [8192; 3];

type Make = fn(Target) -> GemmSpec;

const QUANTISED: [(&str, Make); 3] = [
    ("fp8, block128", block_fp8),
    ("int4 by bf16", |target| int4(target, Bf16)),
    ("MXFP4 by bf16", |target| GemmSpec::quantised(target, Fp4, Bf16).with_scales(Scales::Mx)),
];

fn bf16(target: Target) -> GemmSpec {
    GemmSpec::new(target, Bf16)
}

fn fp8(target: Target) -> GemmSpec {
    GemmSpec::new(target, Fp8).with_type_c(Bf16).with_type_d(Bf16)
}

fn block_fp8(target: Target) -> GemmSpec {
    fp8(target).with_scales(Scales::Block128)
}

fn int4(target: Target, tokens: DataType) -> GemmSpec {
    GemmSpec::quantised(target, I4, tokens).with_scales(Scales::Group(128)).with_zero_points(true)
}

fn tuned(spec: impl Into<Spec>, problem: impl Into<Problem>) -> Result<Candidate<Spec>> {
    let spec = spec.into();
    Ok(Tuner::new(spec.target().product()).tune_any(&spec, &problem.into())?.best().clone())
}

fn gemm([m, n, k]: [u32; 3]) -> GemmProblem {
    GemmProblem::new(m, n, k)
}

/// The bytes of the operands and of D, each counted once.
fn useful_bytes(spec: &Spec, problem: &Problem) -> Result<f64> {
    let trial = spec.trial(problem, Data::Unset, 0)?;
    let read = trial.inputs.iter().filter(|input| input.name != "c").map(|input| input.layout);
    Ok(read.chain([trial.output.layout]).map(|layout| layout.bytes()).sum::<u64>() as f64)
}

/// The percentage of achievable bandwidth at which those are moved in so many `microseconds`.
fn bandwidth(spec: &Spec, problem: &Problem, microseconds: f64) -> Result<String> {
    let gpu = Gpu::new(spec.target().product());
    let per_microsecond = gpu.timings.bandwidth_share * f64::from(gpu.product.memory_gbps) * 1e3;
    Ok(format!("{:.1}", 100.0 * useful_bytes(spec, problem)? / per_microsecond / microseconds))
}

fn tuned_bandwidth(spec: impl Into<Spec>, problem: impl Into<Problem>) -> Result<String> {
    let (spec, problem) = (spec.into(), problem.into());
    bandwidth(&spec, &problem, tuned(spec.clone(), problem.clone())?.microseconds)
}

/// The time of the kernel that is chosen for `problem` when `spec` gives no tiling.
fn suited(spec: &Spec, problem: &Problem, compilation: Compilation) -> Result<f64> {
    let choices = Tuner::new(spec.target().product()).suit(spec, problem, compilation);
    let kernel = choices.into_iter().find_map(|spec| Kernel::try_generate(spec).ok());
    let timing = kernel.context("no tiling suits")?.time(problem.clone())?;
    Ok(timing.launch.context("the launch has no time")?.microseconds)
}

/// The least time that the model leaves any kernel for a few tokens, with the best split of K.
///
/// Every compute unit has the same share of the weights, and loads the tokens of its share of K. Its
/// L1 is always full of loads in flight, and nothing else takes any time. All shares but the last
/// store their sums, which are read once.
fn least_time(spec: &GemmSpec, [m, n, k]: [u32; 3]) -> f64 {
    let gpu = Gpu::new(spec.target.product());
    let (units, timings) = (gpu.product.units, gpu.product.processor.timings());
    let bytes = |rows: u32, columns: u32, ty: DataType| {
        f64::from(rows) * f64::from(columns) * f64::from(ty.bits()) / 8.0
    };
    let [weights, tokens] = [bytes(m, k, spec.type_a), bytes(n, k, spec.type_b)];
    let time = |parts: u32| {
        let loaded = weights + tokens * f64::from(units) / f64::from(parts);
        let partials = f64::from(parts - 1) * bytes(m, n, spec.accumulator());
        let mut traffic = Traffic::default();
        (traffic.read, traffic.from_memory) = (loaded + partials, weights + tokens + partials);
        traffic.l2_misses = traffic.from_memory + tokens * f64::from(gpu.product.chiplets - 1);
        traffic.written = partials + bytes(m, n, spec.type_d);
        let trips = loaded / f64::from(units * timings.l1_bytes);
        let [cached, cold] =
            [timings.cache_latency, gpu.cold_latency()].map(|it| trips * f64::from(it));
        let rounds = Rounds::new(gpu.product, units.into(), 1);
        let workload =
            Workload { rounds, cycles: Cycles { cached, cold }, matrix_cycles: 0.0, traffic };
        gpu.time(&workload).microseconds
    };
    (1..=16).map(time).fold(f64::INFINITY, f64::min)
}

/// What `figure` gives on each GPU.
fn on_each(figure: impl Fn(Target) -> Result<String>) -> Result<String> {
    let [first, second] = GPUS.map(|gpu| figure(gpu.parse()?));
    Ok(format!("{}, {}", first?, second?))
}

pub(crate) fn tables(corpora: &[PathBuf]) -> Result<()> {
    peers(corpora)?;
    speeds()?;
    experts()?;
    few_tokens()
}

fn speeds() -> Result<()> {
    let columns = ["Kernel", "Size", "Against", "Times its speed", "The best on hardware"];
    heading(&format!("Quantised GEMMs on the {}", GPUS.join(" and the ")), &columns);
    let rows = |kernels: &[(&str, Make)], size, plain: Make, record: &str| {
        let time = |make: Make, gpu: &str| -> Result<f64> {
            Ok(tuned(make(gpu.parse()?), gemm(size))?.microseconds)
        };
        let others = [time(plain, GPUS[0])?, time(plain, GPUS[1])?];
        for &(name, make) in kernels {
            let [first, second] =
                [others[0] / time(make, GPUS[0])?, others[1] / time(make, GPUS[1])?];
            let (size, against) = (Extents(size), plain(GPUS[0].parse()?).type_a);
            println!("| {name} | {size} | {against} | {first:.2}, {second:.2} | {record} |");
        }
        anyhow::Ok(())
    };
    rows(&[("fp8, block128", block_fp8)], LARGE, fp8, "0.80")?;
    let int4s: [(_, Make); 2] = [
        ("int4 by f16", |target| int4(target, F16)),
        ("int4 by bf16", |target| int4(target, Bf16)),
    ];
    rows(&int4s, LARGE, bf16, "–")?;
    LAYERS.iter().try_for_each(|&[m, k]| rows(&int4s, [m, 16, k], bf16, "1.2 to 2.2 (Petit)"))
}

fn few_tokens() -> Result<()> {
    let columns = ["Weights", "Size", "Bound", "Tuned", "No tiling flags", "Python"];
    heading("A few tokens, % of achievable bandwidth", &columns);
    let row = |(name, make): (&str, Make), size: [u32; 3]| {
        let problem = Problem::from(gemm(size));
        let cell = |time: &dyn Fn(&GemmSpec) -> Result<f64>| {
            on_each(|target| bandwidth(&make(target).into(), &problem, time(&make(target))?))
        };
        let chosen = |how| cell(&|spec| suited(&spec.clone().into(), &problem, how));
        let cells = [
            cell(&|spec| Ok(least_time(spec, size)))?,
            cell(&|spec| Ok(tuned(spec.clone(), problem.clone())?.microseconds))?,
            chosen(Compilation::AheadOfTime)?,
            chosen(Compilation::JustInTime)?,
        ];
        println!("| {name} | {} | {} |", Extents(size), cells.join(" | "));
        anyhow::Ok(())
    };
    let [[m, k], [wider, deeper]] = LAYERS;
    let sizes = [[m, 1, k], [m, 16, k], [m, 32, k], [m, 64, k], [wider, 64, deeper], [k, 16, m]];
    for kernel in [("bf16", bf16 as Make), ("fp8", fp8)] {
        sizes.into_iter().try_for_each(|size| row(kernel, size))?;
    }
    QUANTISED.into_iter().try_for_each(|kernel| row(kernel, [m, 16, k]))
}

fn experts() -> Result<()> {
    let columns = ["Layer", "4096 tokens, % busy", "32 tokens, % of achievable bandwidth"];
    heading("Experts with even routing", &columns);
    let up = |gemm: GemmSpec| MoeSpec::new(gemm.with_gated(true)).with_combine(false);
    let down = |gemm| MoeSpec::new(gemm).with_gather(false);
    let row = |name: &str, make: &dyn Fn(Target) -> MoeSpec, [m, k]: [u32; 2], experts, top_k| {
        let problem = |tokens| MoeProblem::new([m, tokens, k], experts, top_k);
        let busy = |on| Ok(format!("{:.1}", 100.0 * tuned(make(on), problem(4096))?.mfma_busy));
        let (prefill, decode) =
            (on_each(busy)?, on_each(|on| tuned_bandwidth(make(on), problem(32)))?);
        println!("| {name}, {m}x{k}, {top_k} of {experts} | {prefill} | {decode} |");
        anyhow::Ok(())
    };
    let unscaled = [("bf16", bf16 as Make), ("fp8", fp8)];
    unscaled.into_iter().chain(QUANTISED).try_for_each(|(name, make)| {
        row(&format!("{name}, gated"), &|target| up(make(target)), [14336, 4096], 8, 2)?;
        row(&format!("{name}, combined"), &|target| down(make(target)), [4096, 14336], 8, 2)
    })
}

/// Each case is one workgroup of Triton's. Our GEMMs have the same tile of D, and the best of the
/// rest. Our experts have the same tile, and no other flag.
fn peers(corpora: &[PathBuf]) -> Result<()> {
    let columns = ["Case", "Its cycles", "Ours", "Ours / its"];
    heading("One workgroup of a quantised or expert GEMM, from start to end", &columns);
    let one_tile = |make: Make, size @ [m, n, _]: [u32; 3]| (make, [m, n], gemm(size).into());
    // Each of two experts gets the 122 slots that Triton's is given.
    let routed = Problem::from(MoeProblem::new([128, 244, 512], 2, 1));
    for (name, (make, tile, problem)) in [
        ("gfx942-block-fp8-128x128", one_tile(block_fp8, [128, 128, 1024])),
        ("gfx950-block-fp8-128x128", one_tile(block_fp8, [128, 128, 1024])),
        ("gfx942-int4-f16-16x128", one_tile(|target| int4(target, F16), [128, 16, 1024])),
        ("gfx950-int4-f16-128x128", one_tile(|target| int4(target, F16), [128, 128, 1024])),
        ("gfx942-experts-bf16-128x128x64", (bf16, [128, 128], routed)),
    ] {
        let mut folders = corpora.iter().map(|corpus| corpus.join(format!("model-{name}")));
        let Some(folder) = folders.find(|folder| folder.exists()) else {
            println!("| {name} | in no --corpus | | |");
            continue;
        };
        let case = Case::load(folder)?;
        let mut prepared = case.prepare()?;
        let (launch, memory) = prepared.launch();
        let theirs = launch.time(memory)?.cycles;
        let row = |how: &str, ours: u64| {
            println!("| {name}{how} | {theirs} | {ours} | {:.2} |", ours as f64 / theirs as f64);
        };
        if let Problem::Moe(_) = problem {
            let spec = MoeSpec::new(make(case.target).with_tile([tile[0], tile[1], 64])).into();
            let program = Spec::generate(&spec)?;
            let kernel = Simulated::new(&program, &spec)?;
            let sorted = kernel.samples(&problem)?.timing(&Gpu::new(case.target.product()));
            row(", both given sorted slots", sorted.cycles);
            row(", ours sorting for itself in one launch", kernel.sample(&problem)?.first().cycles);
        } else {
            row("", fewest_cycles(&make(case.target), tile, &problem)?);
        }
    }
    Ok(())
}

/// The cycles of the quickest kernel of `plain` with this tile of D.
fn fewest_cycles(plain: &GemmSpec, [m, n]: [u32; 2], problem: &Problem) -> Result<u64> {
    let timed = |gemm: GemmSpec| {
        Some(Kernel::try_generate(gemm.into()).ok()?.time(problem.clone()).ok()?.cycles)
    };
    let mut all = Vec::new();
    for depth in [64, 128, 256] {
        for grid in [[2, 2], [4, 1], [1, 4], [2, 4], [8, 1]] {
            let gemm = plain.clone().with_tile([m, n, depth]).with_wave_grid(grid);
            all.extend(
                [2, 3].into_iter().filter_map(|stages| timed(gemm.clone().with_stages(stages))),
            );
        }
    }
    all.into_iter().min().context("no kernel has this tile")
}
