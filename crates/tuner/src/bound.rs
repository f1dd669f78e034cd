//! A shape's speed by arithmetic alone, which decides what is worth generating.

use crate::{
    Task,
    estimate::{CACHE_LATENCY, Estimate, L1_RATE, Pace},
    space::Shape,
};

/// Registers for addresses and one step's fragments, beside the sums.
const WORKING_REGISTERS: u32 = 32;
/// Bytes per cycle of the narrowest LDS.
const LDS_RATE: f64 = 128.0;
/// The barrier, branch and LDS latency of each K tile.
const STEP_OVERHEAD: f64 = 100.0;
/// The share of the lesser costs that a real schedule fails to hide behind the greatest.
const UNHIDDEN: f64 = 0.15;

impl Task<'_> {
    /// The most workgroups of this shape that a compute unit could hold.
    pub(crate) fn occupancy_bound(&self, shape: &Shape) -> u32 {
        let limits = self.gpu.processor.limits();
        let [m, n, k] = shape.tile;
        let tile_bytes = self.operand_bytes([m, n], k) as u32;
        let buffers = shape.stages.min(2).min(limits.lds_bytes / tile_bytes.max(1));
        let threads = shape.waves * limits.wave_size;
        let sums = m * n * (self.spec.accumulator().bits() / 32) / threads;
        if buffers == 0 || sums > limits.vgprs.max(limits.agprs) {
            return 0;
        }
        // Unless they go straight to LDS, tiles beyond those in LDS wait in registers.
        let route = self.gpu.processor.direct_to_lds();
        let is_wide = route.is_some_and(|route| route.widths.contains(&16));
        let is_direct = self.spec.direct_to_lds.unwrap_or(is_wide);
        let waiting = if is_direct { 0 } else { shape.stages - buffers + 1 };
        let working = WORKING_REGISTERS + waiting * tile_bytes / (4 * threads);
        let (vgprs, agprs) = if limits.agprs == 0 { (working + sums, 0) } else { (working, sums) };
        if vgprs > limits.vgprs {
            return 0;
        }
        limits.occupancy(shape.waves, vgprs, agprs, buffers * tile_bytes).workgroups
    }

    /// The fastest split of `shape`, if its main loop were limited only by throughput and latency.
    pub(crate) fn bound(&self, shape: &Shape) -> Option<Estimate> {
        let [m, n, k] = shape.tile;
        let waves = f64::from(shape.waves);
        let tile_bytes = self.operand_bytes([m, n], k);
        // Waves share the tile in a grid that is as square as can be.
        let grids = (1..=shape.waves).filter(|along_m| shape.waves.is_multiple_of(*along_m));
        let fragments = grids.map(|along_m| [m / along_m, n * along_m / shape.waves]);
        let read_bytes =
            fragments.map(|rows| waves * self.operand_bytes(rows, k)).fold(f64::MAX, f64::min);
        // Whole lines are fetched, however little of them a K tile uses.
        let fetched = self.operand_bytes(self.loaded_rows(shape), k)
            * (128.0 * f64::from(m + n) / tile_bytes).max(1.0);
        let latency = CACHE_LATENCY * (1.0 + self.share_from_memory(shape));
        let stored = f64::from(m * n * self.spec.type_d.bits() / 8);

        let simds = f64::from(self.gpu.processor.limits().simds);
        let mut pace = |resident: u32| {
            let resident = f64::from(resident);
            let costs = [
                self.peak_cycles(shape) * resident.max(simds / waves),
                resident * (read_bytes + tile_bytes) / LDS_RATE,
                resident * fetched.max(tile_bytes) / L1_RATE,
                latency / f64::from(shape.stages) + STEP_OVERHEAD,
            ];
            let greatest = costs.into_iter().fold(0.0, f64::max);
            Pace {
                fixed: 3.0 * latency + resident * (2.0 * stored + tile_bytes) / L1_RATE,
                per_step: greatest + UNHIDDEN * (costs.iter().sum::<f64>() - greatest),
            }
        };
        self.estimates(shape, self.occupancy_bound(shape), &mut pace)
            .into_iter()
            .min_by(Estimate::order)
    }
}
