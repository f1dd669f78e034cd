//! A shape's pace by arithmetic alone, which decides what is worth generating.

use gpu_arch::DataType::{Bf8, Bf16, Fp4, Fp8};
use kernels::{GemmSpec, Scales};
use wavesim::timing::Cycles;

use crate::{
    Pace,
    pace::{Round, Tiling},
    space::{Shape, Space},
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
/// A long step fills and drains slowly. Converting takes this share longer for each register of
/// weights that a step gives a thread, as the timing model has it from 4 registers to 56.
const PER_REGISTER: f64 = 0.015;
/// It takes this many times as long for weights that do not bypass LDS.
const THROUGH_LDS: f64 = 1.5;
/// Vector instructions that scale one sum.
const SCALING: f64 = 1.25;
/// Scaling costs this many times more if the sums do not fit the registers that it can reach.
const OUT_OF_REACH: f64 = 3.0;

/// Where the bytes of one K step go, in all of a workgroup.
struct Route {
    /// Into LDS, and out of it to the waves.
    staged: f64,
    read: f64,
    /// From memory straight to the wave that multiplies them.
    bypassing: f64,
}

impl Route {
    fn new(spec: &GemmSpec, shape: &Shape, tiling: &Tiling) -> Self {
        let ([m, n, k], waves, limits) = (shape.tile, shape.waves, spec.target.limits());
        let bytes =
            |rows: u32| f64::from(rows) * f64::from(k * spec.factor_types()[0].bits()) / 8.0;
        let fragments =
            |along_m: u32| bytes(m / along_m) + tiling.step_bytes([0, n * along_m / waves]);
        // Waves share the tile in a grid that is as square as can be.
        let grids = (1..=waves).filter(|along_m| waves.is_multiple_of(*along_m));
        let squarest = grids.min_by(|&a, &b| fragments(a).total_cmp(&fragments(b))).unwrap_or(1);
        let unshared = spec.unshared_weights(m, shape.instruction[0], waves);
        let along_m =
            spec.wave_grid.map(|grid| grid.0).or(unshared).map_or(squarest, |grid| grid[0]);

        let [weights, tokens] = [[m, 0], [0, n]].map(|rows| tiling.step_bytes(rows));
        let room = f64::from(waves * limits.wave_size * limits.vgprs);
        let waves = f64::from(waves);
        if along_m == shape.waves && tiling.k_is_contiguous[0] && weights <= room {
            return Self { staged: tokens, read: waves * tokens, bypassing: weights };
        }
        Self { staged: bytes(m) + tokens, read: waves * fragments(along_m), bypassing: 0.0 }
    }
}

/// The most workgroups of this shape that a compute unit could hold.
fn occupancy(spec: &GemmSpec, shape: &Shape, route: &Route) -> u32 {
    let (limits, is_direct) = (spec.target.limits(), spec.loads_straight_to_lds());
    let [staged, read, bypassing] = [route.staged, route.read, route.bypassing].map(|it| it as u32);
    let room = limits.lds_bytes / staged.max(1);
    let buffers = if is_direct { shape.stages } else { shape.stages.min(2).min(room) };
    let threads = shape.waves * limits.wave_size;
    let sums = shape.tile[0] * shape.tile[1] * (spec.accumulator().bits() / 32) / threads;
    if !(1..=room).contains(&buffers) || sums > limits.vgprs.max(limits.agprs) {
        return 0;
    }
    // Unless they go straight to LDS, tiles beyond those in LDS wait in registers.
    let waiting = if is_direct { 0 } else { shape.stages - buffers + 1 };
    // A wave holds its fragments for one instruction's worth of K.
    let fragment_bytes = read / (shape.tile[2] / shape.instruction[2].max(1)).max(1);
    let held = fragment_bytes + waiting * staged + shape.stages.max(2) * bypassing;
    let working = ADDRESS_REGISTERS + held / (4 * threads);
    let (vgprs, agprs) = if limits.agprs == 0 { (working + sums, 0) } else { (working, sums) };
    if vgprs > limits.vgprs {
        return 0;
    }
    limits.occupancy(shape.waves, vgprs, agprs, buffers * staged).workgroups
}

/// The vector instructions that convert one quantised weight, and that scale it, as the generator's
/// sequences have them.
fn conversion(spec: &GemmSpec) -> [f64; 2] {
    let has = |mnemonic| spec.target.processor().opcode(mnemonic).is_some();
    let to_bf16 = spec.type_b == Bf16;
    let scaling = if to_bf16 { 1.25 } else { 0.5 };
    match spec.type_a {
        Fp4 | Fp8 | Bf8 if has("v_cvt_scalef32_pk_bf16_fp4") => {
            [0.5, if spec.scales.is_mx() { 0.1 } else { scaling }]
        }
        Fp8 | Bf8 if has("v_cvt_pk_f32_fp8") => [1.0, scaling],
        _ => [if to_bf16 { 2.25 } else { 1.75 }, scaling],
    }
}

/// The cycles of a K step's vector arithmetic, if all of a compute unit shares it.
fn vector_cycles(spec: &GemmSpec, shape: &Shape, route: &Route) -> f64 {
    let (limits, [m, n, k]) = (spec.target.limits(), shape.tile.map(f64::from));
    let lanes = f64::from(limits.wave_size);
    let scales_sums = spec.scales_sums(shape.tile);
    let mut instructions = 0.0;
    if spec.has_quantised_weights() {
        let scales_each = spec.scales.depth().is_some() && !scales_sums;
        let [converting, scaling] = conversion(spec);
        let registers =
            m * k * f64::from(spec.type_a.bits()) / (32.0 * lanes * f64::from(shape.waves));
        let each = converting + if scales_each { scaling } else { 0.0 };
        // Weights that pass through LDS are converted on their way there, where less is hidden.
        let exposed = if route.bypassing > 0.0 { 1.0 } else { THROUGH_LDS };
        instructions += m * k * each * exposed * (1.0 + PER_REGISTER * registers);
    }
    if let Some(group) = spec.scales.depth().filter(|_| scales_sums) {
        let fits = 2.0 * m * n <= lanes * f64::from(shape.waves * limits.vgprs);
        let each = if fits { SCALING } else { SCALING * OUT_OF_REACH };
        instructions += m * n * (k / f64::from(group)).max(1.0) * each;
    }
    let cycles = f64::from(spec.target.processor().timings().vector);
    instructions / lanes * cycles / f64::from(limits.simds)
}

/// The pace of `shape` if only throughput and latency limited it, or `None` if it cannot fit.
pub(crate) fn pace(space: &Space<'_>, shape: &Shape, tiling: &Tiling) -> Option<Pace> {
    let (&Space { gpu, spec, .. }, slowness) = (space, space.slowness(shape.instruction));
    let ([m, n, _], processor) = (shape.tile, spec.target.processor());
    let (timings, limits) = (processor.timings(), processor.limits());
    let (tile_bytes, route) = (tiling.step_bytes([m, n]), Route::new(spec, shape, tiling));
    let [waves, simds, l1_rate, l1_bytes] =
        [shape.waves, limits.simds, timings.l1_rate, timings.l1_bytes].map(f64::from);
    let occupancy = Some(occupancy(spec, shape, &route)).filter(|&fit| fit > 0)?;
    // The targets with transposing reads are those whose LDS reads twice as fast as it writes.
    let read_rate = if processor.transposing_reads().is_empty() { 1.0 } else { 2.0 };
    let lds_cycles = (route.read / read_rate + route.staged) / f64::from(timings.lds_fill_rate);
    let matrix = tiling.matrix_cycles * slowness;
    // A matrix instruction takes a turn from the vector instructions.
    let arithmetic = match vector_cycles(spec, shape, &route) {
        0.0 => matrix,
        vector => matrix.max(vector + matrix / 4.0) + UNHIDDEN * vector,
    };
    // Whole lines are fetched, however little of them a K step uses: one for each row's scales too,
    // unless those are swizzled.
    let one_line_each = |rows: u32| f64::from(timings.line_bytes * rows);
    let scaled_rows = if spec.has_quantised_weights() { m } else { m + n };
    let scales = if spec.scales == Scales::Mx { one_line_each(scaled_rows) } else { 0.0 };
    let weights =
        tiling.step_bytes([m, 0]).max(one_line_each(if spec.preshuffled { 0 } else { m }));
    let fetched = weights + tiling.step_bytes([0, n]).max(one_line_each(n)) + scales;
    let sum_bytes = f64::from(m * n * tiling.sum_bits / 8);
    let stores = sum_bytes / f64::from(4 * limits.wave_size) / waves.min(simds) * STORE_REGISTER;
    let cached = f64::from(timings.cache_latency);
    let both = |cycles: &dyn Fn(f64) -> f64| Cycles {
        cached: cycles(cached),
        cold: cycles(gpu.cold_latency().into()),
    };
    let turn_around = f64::from(timings.allowances.busy_lds);

    // Where LDS holds only one tile, the next already waits in registers, if it passes through them.
    let has_one_buffer = 2.0 * route.staged > f64::from(limits.lds_bytes);
    let least_in_flight = if has_one_buffer && !spec.loads_straight_to_lds() { 2 } else { 1 };
    // Nothing hides the way of the first tile.
    let first_tile = fetched / l1_rate + route.staged / f64::from(timings.lds_fill_rate);

    let round = |resident: u32| {
        let count = f64::from(resident);
        let step = |latency: f64, filled: f64| {
            let loading = filled * count * (fetched / l1_rate).max(tile_bytes * latency / l1_bytes);
            let in_flight = f64::from(shape.stages.max(least_in_flight));
            let costs = [
                // The SIMD with the most waves sets the pace.
                arithmetic * (count * waves / simds).ceil() * simds / waves,
                count * lds_cycles,
                loading,
                (latency + loading / count + arithmetic.max(lds_cycles)) / in_flight + turn_around,
            ];
            let greatest = costs.into_iter().fold(0.0, f64::max);
            greatest + UNHIDDEN * (costs.iter().sum::<f64>() - greatest)
        };
        Round {
            resident,
            fixed: both(&|latency| SET_UP + latency + cached + first_tile + count * stores),
            step: both(&|latency| step(latency, 1.0)),
            empty_step: both(&|latency| step(latency, 0.0)),
        }
    };
    let rounds = [1, occupancy.min(2), occupancy].map(round);
    let one_trip = both(&|latency| latency);
    let together = f64::from(spec.shares_read_together([m, n], shape.waves));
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
