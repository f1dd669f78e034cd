//! The tuner's pick is within 5% of the best of an exhaustive search.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use wavesmith::{DataType, GemmProblem, GemmSpec, gpu_arch::Product, tuner::Tuner};

const PROBLEMS: [(&str, DataType, [u32; 3]); 10] = [
    ("MI300X", DataType::F16, [1, 8192, 8192]),
    ("MI300X", DataType::F16, [16, 14336, 4096]),
    ("MI300X", DataType::Fp8, [32, 4096, 14336]),
    ("MI300X", DataType::Bf16, [64, 5120, 5120]),
    ("MI300X", DataType::F16, [1024, 1024, 1024]),
    ("MI300X", DataType::F16, [8192, 8192, 8192]),
    ("MI355X", DataType::Bf16, [8, 7168, 2048]),
    ("MI355X", DataType::F16, [4096, 4096, 4096]),
    ("MI250X", DataType::F16, [3000, 100, 5000]),
    ("RX9070XT", DataType::F16, [4, 4096, 4096]),
];

pub(crate) fn check() -> Result<()> {
    let mut worst = 0f64;
    for (name, input, [m, n, k]) in PROBLEMS {
        let gpu = Product::named(name).context("unknown GPU")?;
        let (spec, problem) = (GemmSpec::new(gpu.processor, input), GemmProblem::new(m, n, k));
        let tune = |exhaustive| Tuner::new(gpu).with_exhaustive(exhaustive).tune(&spec, &problem);
        let start = Instant::now();
        let pruned = tune(false)?;
        let milliseconds = start.elapsed().as_millis();
        let full = tune(true)?;
        let behind = 100.0 * (pruned.best().microseconds / full.best().microseconds - 1.0);
        worst = worst.max(behind);
        let (timed, all) = (pruned.timed(), full.timed());
        println!(
            "| {name} | {input} {m}x{n}x{k} | {timed} of {all} | {behind:.1}% | {milliseconds} ms |"
        );
    }
    ensure!(worst <= 5.0, "a pick is {worst:.1}% slower than the best");
    Ok(())
}
