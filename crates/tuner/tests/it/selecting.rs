//! A selector's choice against the sampled time of every kernel. `cargo xtask select-check` does the
//! same at length.

use gpu_arch::{DataType, Processor};
use kernels::{GemmProblem, GemmSpec, Spec, Split};
use tuner::{Pace, Selector, Simulated};
use wavesim::timing::Gpu;

#[test]
fn choices_are_near_the_best_in_a_short_library_and_a_long_one() {
    let base = GemmSpec::new(Processor::Gfx950, DataType::F16);
    let specs = [
        base.clone().with_tile([128, 128, 64]),
        base.clone().with_tile([64, 16, 128]),
        base.clone().with_tile([64, 16, 128]).with_split(Split::SplitK(8)),
        base.clone().with_tile([32, 32, 64]).with_split(Split::StreamK(None)),
    ];
    let programs = specs.each_ref().map(|spec| spec.generate().unwrap());
    let paces = [0, 1, 2, 3].map(|at| Pace::measure(&programs[at], &specs[at]).unwrap());
    let gpu = Gpu::new(base.target.product());
    // The long one has more kernels than a shortlist holds.
    let selectors = [4, 16].map(|count| {
        Selector::new(gpu.product, specs.iter().zip(paces.clone()).cycle().take(count)).unwrap()
    });
    let sizes = [
        [3000, 2500, 700, 1],
        [16384, 3, 4096, 1],
        [2048, 9, 8000, 1],
        [31, 33, 90_001, 1],
        [128, 128, 512, 300],
    ];
    for [m, n, k, batch] in sizes {
        let problem = GemmProblem::new(m, n, k).with_batch(batch);
        let times = [0, 1, 2, 3].map(|at| {
            let spec = Spec::from(specs[at].clone());
            let sample =
                Simulated::new(&programs[at], &spec).unwrap().sample(&problem.clone().into());
            gpu.time(&sample.unwrap().workload(&gpu)).microseconds
        });
        let best = times.into_iter().fold(f64::INFINITY, f64::min);
        for selector in &selectors {
            let chosen = selector.select(&problem).unwrap();
            assert!(times[chosen.index % 4] <= 1.1 * best, "{problem}: {chosen:?} of {times:?}");
        }
    }
}
