//! Verifying a GEMM in the simulator, with every check on.

use criterion::{Criterion, SamplingMode};
use wavesmith::{DataType, GemmProblem, GemmSpec, Kernel, Processor};

fn verification(criterion: &mut Criterion) {
    let kernel = Kernel::generate(GemmSpec::new(Processor::Gfx942, DataType::F16)).unwrap();
    // On one thread, the time is CPU time.
    let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let verify = || kernel.verify(GemmProblem::new(1024, 1024, 1024)).unwrap();
    let mut group = criterion.benchmark_group("verify");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.bench_function("gfx942 f16 1024x1024x1024", |bencher| {
        bencher.iter(|| assert!(one_core.install(verify).passed()));
    });
    group.finish();
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    verification(&mut criterion);
    criterion.final_summary();
}
