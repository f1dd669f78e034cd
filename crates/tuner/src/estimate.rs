//! From the pace of one compute unit to the time of a whole launch.

use kernels::Split;

use crate::{Candidate, Limit, Task, clock, space::Shape};

/// Bytes per cycle between a compute unit and the caches, as in the timing model.
pub(crate) const L1_RATE: f64 = 64.0;
/// A trip to the shared cache and back, as in the timing model.
pub(crate) const CACHE_LATENCY: f64 = 455.0;

/// The cycles that some workgroups take together on one compute unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// Everything but the K tiles.
    pub(crate) fixed: f64,
    pub(crate) per_step: f64,
}

/// The estimated launch of one shape under one split.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub(crate) shape: Shape,
    pub(crate) split: Split,
    pub(crate) microseconds: f64,
    /// The time if memory had no limit, which orders the kernels that it holds back alike.
    pub(crate) compute_microseconds: f64,
    mfma_busy: f64,
    workgroups: u64,
}

impl Estimate {
    pub(crate) fn order(&self, other: &Self) -> std::cmp::Ordering {
        let by_time = self.microseconds.total_cmp(&other.microseconds);
        by_time.then(self.compute_microseconds.total_cmp(&other.compute_microseconds))
    }
}

impl Task<'_> {
    /// Each split of `shape`, of which `occupancy` workgroups fit a compute unit. `pace` is
    /// asked about a number of resident workgroups.
    pub(crate) fn estimates(
        &self,
        shape: &Shape,
        occupancy: u32,
        pace: &mut dyn FnMut(u32) -> Pace,
    ) -> Vec<Estimate> {
        let splits = self.splits(shape).into_iter();
        splits.map(|split| self.estimate(shape, split, occupancy, pace)).collect()
    }

    fn estimate(
        &self,
        shape: &Shape,
        split: Split,
        occupancy: u32,
        pace: &mut dyn FnMut(u32) -> Pace,
    ) -> Estimate {
        let (tiles, steps) = (self.tile_count(shape), u64::from(self.steps(shape)));
        // A workgroup that shares a tile stores its sums, waits for them and counts itself in. The
        // last one then reads every share, one after the other.
        let partial_bytes =
            f64::from(shape.tile[0] * shape.tile[1] * self.spec.accumulator().bits() / 8);
        let hand_over = partial_bytes / L1_RATE + 2.0 * CACHE_LATENCY;
        let gather = |shares: u64| shares as f64 * (partial_bytes / L1_RATE + CACHE_LATENCY);

        // Each workgroup's passes through its prologue and epilogue, K tiles and hand-overs.
        let (workgroups, [passes, steps, hand_overs], shares) = match split {
            Split::SplitK(parts @ 2..) => {
                let parts = u64::from(parts);
                (tiles.saturating_mul(parts), [1, steps.div_ceil(parts), 1], parts)
            }
            Split::StreamK(workgroups) => {
                let workgroups = u64::from(workgroups.unwrap_or(self.gpu.units).max(1));
                let (rounds, shared) = (tiles / workgroups, tiles % workgroups);
                let length = (shared * steps).div_ceil(workgroups).max(steps.min(2));
                let touched = if shared == 0 { 0 } else { 1 + u64::from(steps % length != 0) };
                let own_steps =
                    rounds.saturating_mul(steps).saturating_add(touched.min(1) * length);
                let shares = touched.min(1) * steps.div_ceil(length) + touched / 2;
                (workgroups, [rounds + touched, own_steps, touched], shares)
            }
            _ => (tiles, [1, steps, 0], 0),
        };

        let per_unit = workgroups.div_ceil(self.gpu.units.into());
        let resident = per_unit.min(occupancy.max(1).into());
        let per_step = pace(resident as u32).per_step;
        let mut round = |resident: u64| {
            let Pace { fixed, per_step } = pace(resident as u32);
            passes as f64 * fixed + steps as f64 * per_step + hand_overs as f64 * hand_over
        };
        let last_round = Some(per_unit % resident).filter(|&rest| rest > 0).map_or(0.0, &mut round);
        let cycles = (per_unit / resident) as f64 * round(resident) + last_round + gather(shares);
        let compute_microseconds = cycles / self.clock_mhz_with(shape);
        let exchanged = 2.0 * partial_bytes * workgroups as f64 * hand_overs as f64;
        let bytes = self.input_bytes() + self.output_bytes() + exchanged;
        Estimate {
            shape: *shape,
            split,
            microseconds: compute_microseconds.max(bytes / f64::from(self.gpu.memory_gbps) / 1e3),
            compute_microseconds,
            mfma_busy: resident as f64 * self.peak_cycles(shape) / per_step,
            workgroups,
        }
    }

    fn clock_mhz_with(&self, shape: &Shape) -> f64 {
        f64::from(self.clock_mhz) * clock::share_with(shape.instruction[0])
    }

    /// The cycles of one K tile at the peak rate of a whole compute unit.
    pub(crate) fn peak_cycles(&self, shape: &Shape) -> f64 {
        let processor = self.gpu.processor;
        let rate = processor.peak_matrix_flops(self.spec.type_a, self.spec.type_b).unwrap_or(1);
        2.0 * shape.tile.map(f64::from).iter().product::<f64>()
            / f64::from(rate * processor.limits().simds)
    }

    /// The bytes of `rows` rows of A and as many of B, over `depth` of K.
    pub(crate) fn operand_bytes(&self, rows: [u32; 2], depth: u32) -> f64 {
        let bits = f64::from(rows[0]) * f64::from(self.spec.type_a.bits())
            + f64::from(rows[1]) * f64::from(self.spec.type_b.bits());
        bits / 8.0 * f64::from(depth)
    }

    /// A and B, which memory must deliver once. Caches are taken to serve every further use.
    fn input_bytes(&self) -> f64 {
        let problem = self.problem;
        self.operand_bytes([problem.m, problem.n], problem.k) * f64::from(problem.batch)
    }

    fn output_bytes(&self) -> f64 {
        let (spec, problem) = (self.spec, self.problem);
        let bits = spec.type_d.bits() + if problem.beta == 0.0 { 0 } else { spec.type_c.bits() };
        [problem.m, problem.n, problem.batch, bits].map(f64::from).iter().product::<f64>() / 8.0
    }

    /// The rows of A and B that the first workgroup loads.
    pub(crate) fn loaded_rows(&self, shape: &Shape) -> [u32; 2] {
        [shape.tile[0].min(self.problem.m), shape.tile[1].min(self.problem.n)]
    }

    /// The share of all workgroups' loads that is the first use of its data.
    pub(crate) fn share_from_memory(&self, shape: &Shape) -> f64 {
        let loaded = self.operand_bytes(self.loaded_rows(shape), self.problem.k);
        (self.input_bytes() / (loaded * self.tile_count(shape) as f64)).min(1.0)
    }

    pub(crate) fn candidate(&self, estimate: &Estimate) -> Candidate {
        let Estimate { shape, split, microseconds, mfma_busy, workgroups, .. } = *estimate;
        let sizes = [self.problem.m, self.problem.n, self.problem.k, self.problem.batch];
        let waits_for_memory = microseconds > estimate.compute_microseconds;
        Candidate {
            spec: shape.apply(self.spec, split),
            microseconds,
            tflops: 2.0 * sizes.map(f64::from).iter().product::<f64>() / microseconds / 1e6,
            clock_mhz: self.clock_mhz_with(&shape).round() as u32,
            mfma_busy,
            workgroups,
            limit: if waits_for_memory { Limit::Memory } else { Limit::Compute },
        }
    }
}
