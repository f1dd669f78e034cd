//! From spec to code object.

use std::hint::black_box;

use criterion::Criterion;
use wavesmith::Kernel;

fn generation(criterion: &mut Criterion) {
    for subject in benches::generation_subjects() {
        criterion.bench_function(&format!("generate/{}", subject.name), |bencher| {
            bencher.iter(|| Kernel::generate(black_box(subject.spec.clone())).unwrap());
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    generation(&mut criterion);
    criterion.final_summary();
}
