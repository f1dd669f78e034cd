//! Candidates, with their times as arithmetic guesses them.

use std::cmp::Ordering;

use kernels::{GemmSpec, Spec, Split};

use crate::{
    guess,
    space::{Shape, Space},
};

/// The splits of each shape that are candidates.
const SPLITS_KEPT: usize = 3;
/// The share of its time that a split must save a large grid.
const LEAST_GAIN: f64 = 0.03;
/// Of two candidates with the same guess, the one that is simpler in any way goes first by this much.
const SIMPLER: f64 = 0.002;

#[derive(Clone, Copy)]
pub(crate) struct Guess {
    pub(crate) shape: Shape,
    pub(crate) split: Split,
    pub(crate) microseconds: f64,
    /// Roughly the milliseconds that it takes to generate and time. Counting these instead of
    /// watching the clock makes the search repeatable.
    pub(crate) effort: f64,
}

impl Guess {
    /// `asked`, which is or has the GEMM `gemm`, with these choices.
    pub(crate) fn apply(&self, asked: &Spec, gemm: &GemmSpec) -> Spec {
        asked.clone().with_gemm(self.shape.apply(gemm, self.split))
    }

    /// The faster comes first.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        self.microseconds.total_cmp(&other.microseconds)
    }
}

/// No split, split-K or Stream-K, in order of the code that they need.
pub(crate) fn rank_of_split(split: Split) -> u32 {
    match split {
        Split::SplitK(2..) => 1,
        Split::StreamK(_) => 2,
        _ => 0,
    }
}

impl Space<'_> {
    /// `shape` with each of `splits` that is worth timing, or nothing if it cannot fit.
    pub(crate) fn guesses(&self, shape: Shape, splits: &[Split]) -> impl Iterator<Item = Guess> {
        let (gpu, tiling, [m, n, _]) = (self.gpu, self.tiling(shape.tile), shape.tile);
        let pace = guess::pace(self, &shape, &tiling);
        let rounds = tiling.tiles(self.problem) as f64 / f64::from(gpu.product.units);
        let size = f64::from(m * n) / 1024.0 + tiling.step_bytes([m, n]) / 4096.0;
        let mut needed = f64::INFINITY;
        splits.iter().filter_map(move |&split| {
            let tiling = tiling.with_split(self.spec, split, shape.waves);
            let mut workload = tiling.workload(pace.as_ref()?, gpu.product, self.problem);
            workload.matrix_cycles *= gpu.timings.power_of(shape.instruction[0]);
            let complexity = f64::from(rank_of_split(split) + shape.stages);
            let microseconds = gpu.time(&workload).microseconds * (1.0 + SIMPLER * complexity);
            // A split is recorded again as its last share, and Stream-K for several tiles.
            let recorded = match rank_of_split(split) {
                2 => 3.0 * rounds.clamp(1.0, 4.0),
                rank => f64::from(1 + rank),
            };
            let guess = Guess { shape, split, microseconds, effort: 20.0 + size * recorded / 2.0 };
            let is_kept = microseconds < needed;
            // On a grid of several rounds a split takes long to time, so it must promise a real gain.
            if split == Split::None && rounds > 2.0 {
                needed = microseconds * (1.0 - LEAST_GAIN);
            }
            is_kept.then_some(guess)
        })
    }

    /// All its candidates, most promising first.
    pub(crate) fn ranked(&self) -> Vec<Guess> {
        let mut all = Vec::new();
        for tile in self.tiles() {
            let splits = self.splits(tile);
            for shape in self.instructions(tile).flat_map(|it| self.shapes_with(tile, it)) {
                let mut own: Vec<_> = self.guesses(shape, &splits).collect();
                own.sort_by(Guess::order);
                all.extend(own.into_iter().take(SPLITS_KEPT));
            }
        }
        all.sort_by(Guess::order);
        all
    }
}
