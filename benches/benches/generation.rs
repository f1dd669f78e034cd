//! From spec to code object.

use std::hint::black_box;

use criterion::Criterion;
use wavesmith::{Kernel, Processor};

fn generation(criterion: &mut Criterion) {
    for subject in benches::generation_subjects() {
        criterion.bench_function(&format!("generate/{}", subject.name), |bencher| {
            bencher.iter(|| Kernel::generate(black_box(subject.spec.clone())).unwrap());
        });
    }
    for count in benches::REPEATS {
        let graph = benches::repeated_products(count).unwrap();
        criterion.bench_function(&format!("generate/{count}-products"), |bencher| {
            bencher.iter(|| Kernel::from_graph(black_box(&graph), Processor::Gfx942).unwrap());
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    generation(&mut criterion);
    criterion.final_summary();
}
