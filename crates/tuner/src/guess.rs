//! A shape's pace by arithmetic alone, which decides what is worth generating.

use kernels::{GemmSpec, Scales};
use wavesim::timing::{Cycles, Gpu};

use crate::{
    Pace,
    pace::{Round, Tiling},
    space::Shape,
};

/// Registers for addresses, beside the sums and fragments.
const ADDRESS_REGISTERS: u32 = 24;
/// The share of the lesser costs that a real schedule fails to hide behind the greatest.
const UNHIDDEN: f64 = 0.1;
/// Cycles of a prologue and epilogue apart from their loads and stores, and of storing a register.
const SET_UP: f64 = 1200.0;
const STORE_REGISTER: f64 = 16.0;
/// The slow loop takes this many trips to memory for each K step.
const SLOW_TRIPS: f64 = 8.0;

/// The most workgroups of this shape that a compute unit could hold.
fn occupancy(spec: &GemmSpec, shape: &Shape, tile_bytes: u32, read_bytes: u32) -> u32 {
    let (processor, limits) = (spec.target.processor(), spec.target.limits());
    let is_wide = processor.direct_to_lds().is_some_and(|route| route.widths.contains(&16));
    let is_direct = spec.direct_to_lds.unwrap_or(is_wide);
    let room = limits.lds_bytes / tile_bytes.max(1);
    let buffers = if is_direct { shape.stages } else { shape.stages.min(2).min(room) };
    let threads = shape.waves * limits.wave_size;
    let sums = shape.tile[0] * shape.tile[1] * (spec.accumulator().bits() / 32) / threads;
    if !(1..=room).contains(&buffers) || sums > limits.vgprs.max(limits.agprs) {
        return 0;
    }
    // Unless they go straight to LDS, tiles beyond those in LDS wait in registers.
    let waiting = if is_direct { 0 } else { shape.stages - buffers + 1 };
    // A wave holds its fragments for one instruction's worth of K.
    let fragment_bytes = read_bytes / (shape.tile[2] / shape.instruction[2].max(1)).max(1);
    let working = ADDRESS_REGISTERS + (fragment_bytes + waiting * tile_bytes) / (4 * threads);
    let (vgprs, agprs) = if limits.agprs == 0 { (working + sums, 0) } else { (working, sums) };
    if vgprs > limits.vgprs {
        return 0;
    }
    limits.occupancy(shape.waves, vgprs, agprs, buffers * tile_bytes).workgroups
}

/// The pace of `shape` if only throughput and latency limited it, or `None` if it cannot fit.
pub(crate) fn pace(gpu: &Gpu, spec: &GemmSpec, shape: &Shape, tiling: &Tiling) -> Option<Pace> {
    let ([m, n, _], processor) = (shape.tile, spec.target.processor());
    let (timings, limits) = (processor.timings(), processor.limits());
    let tile_bytes = tiling.step_bytes([m, n]);
    let [waves, simds, l1_rate, l1_bytes] =
        [shape.waves, limits.simds, timings.l1_rate, timings.l1_bytes].map(f64::from);
    // Waves share the tile in a grid that is as square as can be.
    let grids = (1..=shape.waves).filter(|along_m| shape.waves.is_multiple_of(*along_m));
    let fragments = grids.map(|along_m| [m / along_m, n * along_m / shape.waves]);
    let read_bytes = fragments.map(|rows| waves * tiling.step_bytes(rows)).fold(f64::MAX, f64::min);
    let occupancy = Some(occupancy(spec, shape, tile_bytes as u32, read_bytes as u32))
        .filter(|&fit| fit > 0)?;
    // The targets with transposing reads are those whose LDS reads twice as fast as it writes.
    let read_rate = if processor.transposing_reads().is_empty() { 1.0 } else { 2.0 };
    let lds_cycles = (read_bytes / read_rate + tile_bytes) / f64::from(timings.lds_fill_rate);
    // Whole lines are fetched, however little of them a K step uses: one for each row's scales too,
    // unless those are swizzled.
    let one_line_each = f64::from(timings.line_bytes * (m + n));
    let scales = if spec.scales == Scales::Mx { one_line_each } else { 0.0 };
    let fetched = tile_bytes.max(one_line_each) + scales;
    let sum_bytes = f64::from(m * n * tiling.sum_bits / 8);
    let stores = sum_bytes / f64::from(4 * limits.wave_size) / waves.min(simds) * STORE_REGISTER;
    let cached = f64::from(timings.cache_latency);
    let both = |cycles: &dyn Fn(f64) -> f64| Cycles {
        cached: cycles(cached),
        cold: cycles(gpu.cold_latency().into()),
    };
    let turn_around = f64::from(timings.allowances.busy_lds);

    let round = |resident: u32| {
        let count = f64::from(resident);
        let step = |latency: f64, filled: f64| {
            let loading = filled * count * (fetched / l1_rate).max(tile_bytes * latency / l1_bytes);
            let in_flight = f64::from(shape.stages);
            let costs = [
                tiling.matrix_cycles * count.max(simds / waves),
                count * lds_cycles,
                loading,
                (latency + loading / count + tiling.matrix_cycles.max(lds_cycles)) / in_flight
                    + turn_around,
            ];
            let greatest = costs.into_iter().fold(0.0, f64::max);
            greatest + UNHIDDEN * (costs.iter().sum::<f64>() - greatest)
        };
        Round {
            resident,
            fixed: both(&|latency| SET_UP + latency + cached + count * stores),
            step: both(&|latency| step(latency, 1.0)),
            empty_step: both(&|latency| step(latency, 0.0)),
        }
    };
    let rounds = [1, occupancy.min(2), occupancy].map(round);
    let one_trip = both(&|latency| latency);
    let together = f64::from(spec.shares_read_together([m, n]));
    Some(Pace {
        rounds,
        misaligned_step: rounds[0].step * UNHIDDEN,
        slow_step: rounds[0].step * 2.0 + one_trip * SLOW_TRIPS,
        short_k: one_trip * 2.0,
        cut_k: one_trip * 4.0,
        cut_store: Cycles::uniform(4.0 * stores),
        hand_over: 2.0 * cached,
        finish: 3.0 * cached + stores,
        finish_share: sum_bytes / l1_rate + cached / together,
    })
}
