//! Chooses among a library's GEMM kernels for a size that nobody tuned for.
//!
//! Sizes are sorted into cells by their powers of two. Each cell lists the few kernels that are
//! fastest at its middle, so a choice compares only those, however many the library has.

use std::sync::OnceLock;

use gpu_arch::Product;
use kernels::{GemmProblem, GemmSpec, Split};
use rayon::prelude::*;
use wavesim::timing::Gpu;

use crate::{Error, Pace, pace::Tiling, probe::resolved_tile};

/// The kernels that a cell lists.
const SHORTLIST: usize = 8;
/// Cells along M, N and K. The last takes every larger size.
const OCTAVES: usize = 18;
/// Cells along K start at this power of two, and reach the sizes that need the slow loop.
const LEAST_K_OCTAVE: u32 = 6;
/// Cells along the batch, each this many powers of two wide.
const BATCH_CELLS: usize = 6;
const BATCH_OCTAVES: u32 = 2;
/// The most workgroups of a launch.
const MOST_WORKGROUPS: u64 = i32::MAX as u64 - (1 << 21);

#[derive(Clone, Debug)]
struct Entry {
    tiling: Tiling,
    pace: Pace,
    /// What M, N and K must be multiples of.
    granules: [u32; 3],
    longest_k: u32,
    /// The power of its matrix instruction, where a 16x16 one has 1.
    power: f64,
}

/// A kernel that a [`Selector`] chose.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Selection {
    /// Its position among the selector's kernels.
    pub index: usize,
    /// Its estimated time.
    pub microseconds: f64,
}

/// Chooses the fastest of some GEMM kernels for any size.
#[derive(Debug)]
pub struct Selector {
    gpu: Gpu,
    entries: Vec<Entry>,
    /// For each cell along the batch, the shortlists of all its cells, end to end.
    shortlists: [OnceLock<Vec<u32>>; BATCH_CELLS],
}

impl Selector {
    /// A selector among `kernels`, on `product`.
    pub fn new<'a>(
        product: &'static Product,
        kernels: impl IntoIterator<Item = (&'a GemmSpec, Pace)>,
    ) -> Result<Self, Error> {
        let gpu = Gpu::new(product);
        let entry = |(spec, pace): (&GemmSpec, Pace)| {
            spec.validate()?;
            let tile = spec.tile.map_or_else(|| resolved_tile(spec), |tile| Ok(tile.0))?;
            let power = gpu.timings.power_of(spec.instruction.map_or(16, |shape| shape.0[0]));
            let (tiling, granules) = (Tiling::new(spec, tile), spec.size_granules());
            Ok::<_, Error>(Entry {
                tiling,
                pace,
                granules,
                longest_k: spec.longest_k().unwrap_or(u32::MAX),
                power,
            })
        };
        let entries = kernels.into_iter().map(entry).collect::<Result<_, _>>()?;
        let selector = Self { gpu, entries, shortlists: Default::default() };
        // The first choice should be as quick as the others.
        selector.shortlist(&GemmProblem::new(1, 1, 1));
        Ok(selector)
    }

    /// The kernel at `index` for `problem`, unless it cannot be launched on that.
    pub fn estimate(&self, index: usize, problem: &GemmProblem) -> Option<Selection> {
        let Entry { tiling, granules, longest_k, .. } = self.entries.get(index)?;
        let [rows, columns, _] = tiling.counts(problem).map(u64::from);
        let parts = if let Split::SplitK(parts) = tiling.split { parts } else { 1 };
        let each_tile = u64::from(problem.batch) * u64::from(parts);
        let sizes = [problem.m, problem.n, problem.k];
        let is_whole =
            |axis: usize| granules[axis] == 1 || sizes[axis].is_multiple_of(granules[axis]);
        let fits = (0..3).all(is_whole)
            && problem.k <= *longest_k
            && (rows * columns).saturating_mul(each_tile) <= MOST_WORKGROUPS;
        fits.then(|| Selection { index, microseconds: self.microseconds(index, problem) })
    }

    fn microseconds(&self, index: usize, problem: &GemmProblem) -> f64 {
        let Entry { tiling, pace, power, .. } = &self.entries[index];
        let mut workload = tiling.workload(pace, self.gpu.product, problem);
        workload.matrix_cycles *= power;
        self.gpu.time(&workload).microseconds
    }

    /// The fastest kernel that can be launched on a densely packed `problem`, if any can.
    pub fn select(&self, problem: &GemmProblem) -> Option<Selection> {
        let listed = self.shortlist(problem).iter().map(|&index| index as usize);
        self.fastest(listed, problem).or_else(|| self.fastest(0..self.entries.len(), problem))
    }

    fn fastest(
        &self,
        among: impl Iterator<Item = usize>,
        problem: &GemmProblem,
    ) -> Option<Selection> {
        let able = among.filter_map(|index| self.estimate(index, problem));
        able.min_by(|a, b| a.microseconds.total_cmp(&b.microseconds))
    }

    /// Empty if the library is no longer than a shortlist.
    fn shortlist(&self, problem: &GemmProblem) -> &[u32] {
        if self.entries.len() <= SHORTLIST {
            return &[];
        }
        let octave = |size: u32| (size.max(1).ilog2() as usize).min(OCTAVES - 1);
        let batches = (2 * u64::from(problem.batch.max(1)) - 1).ilog2().div_ceil(BATCH_OCTAVES);
        let batches = (batches as usize).min(BATCH_CELLS - 1);
        let all = self.shortlists[batches]
            .get_or_init(|| self.list(1 << (BATCH_OCTAVES * batches as u32)));
        let cell = [problem.m, problem.n, problem.k >> LEAST_K_OCTAVE].map(octave);
        &all[cell.iter().fold(0, |cell, along| cell * OCTAVES + along) * SHORTLIST..][..SHORTLIST]
    }

    fn list(&self, batch: u32) -> Vec<u32> {
        let middle = |octave: usize| (23u32 << octave).div_ceil(16);
        let cell = |cell: usize| {
            let [m, n, k] =
                [OCTAVES * OCTAVES, OCTAVES, 1].map(|stride| middle(cell / stride % OCTAVES));
            let problem = GemmProblem::new(m, n, k << LEAST_K_OCTAVE).with_batch(batch);
            let time = |index: usize| (self.microseconds(index, &problem).to_bits(), index as u32);
            let mut times: Vec<_> = (0..self.entries.len()).map(time).collect();
            times.select_nth_unstable(SHORTLIST);
            times.into_iter().take(SHORTLIST).map(|(_, index)| index)
        };
        (0..OCTAVES.pow(3)).into_par_iter().flat_map_iter(cell).collect()
    }
}
