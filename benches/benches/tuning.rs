//! The tuner. Target: one problem in under a second on two cores.

use criterion::Criterion;
use wavesmith::{DataType, GemmProblem, GemmSpec, Processor, gpu_arch::Product, tuner::Tuner};

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for processor in [Processor::Gfx942, Processor::Gfx950] {
        let tuner = Tuner::new(Product::representing(processor));
        let spec = GemmSpec::new(processor, DataType::F16);
        for [m, n, k] in [[16, 8192, 8192], [8192; 3]] {
            criterion.bench_function(&format!("tune/{processor}/{m}x{n}x{k}"), |bencher| {
                bencher.iter(|| tuner.tune(&spec, &GemmProblem::new(m, n, k)).expect("a kernel"));
            });
        }
    }
    criterion.final_summary();
}
