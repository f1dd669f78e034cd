//! The tuner. Targets: one problem in under a second on two cores, and a choice from a library in
//! under 2 µs.

use std::hint::black_box;

use criterion::Criterion;
use wavesmith::{
    DataType, GemmProblem, GemmSpec, Library, Processor, gpu_arch::Product, tuner::Tuner,
};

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
        let tuned = |problem: GemmProblem| {
            let best = tuner.tune(&spec, &problem).expect("a kernel").best().clone();
            (problem, best)
        };
        let sizes = (0..15).map(|power| GemmProblem::new(4096, 1 << power, 7168));
        let library = Library::new(&sizes.map(tuned).collect::<Vec<_>>()).expect("a library");
        criterion.bench_function(&format!("select/{processor}"), |bencher| {
            bencher.iter(|| library.select(black_box(&GemmProblem::new(5120, 77, 3000))).is_ok());
        });
    }
    criterion.final_summary();
}
