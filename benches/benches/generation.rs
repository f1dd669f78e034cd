//! From spec to code object.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use wavesmith::Kernel;

fn generation(criterion: &mut Criterion) {
    for subject in benches::generation_subjects() {
        criterion.bench_function(&format!("generate/{}", subject.name), |bencher| {
            bencher.iter(|| Kernel::generate(black_box(subject.spec.clone())).unwrap());
        });
    }
}

criterion_group!(all, generation);
criterion_main!(all);
