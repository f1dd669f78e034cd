//! How attention's work is cut up, where the spec leaves that open.

use gpu_arch::{MatrixInstruction, MatrixOperand};

use crate::{AttentionSpec, scoring::Rescaling};

/// Registers beside the tiles that a loop holds, for it to run at full speed: where K and V go
/// straight to LDS, and where they pass through registers.
const WORKING_REGISTERS: [u32; 2] = [80, 96];
/// Those that a wave of 32 lanes needs for more than 32 keys, as each lane holds twice as much of them.
const NARROW_WORKING_REGISTERS: u32 = 144;
/// Those for it to run at all: where a wave holds each factor once, and where it holds it twice.
const LEAST_WORKING_REGISTERS: [u32; 2] = [64, 96];
/// The cycles of matrix work for each score that a lane holds, behind which all its arithmetic can
/// hide even if the sums are rescaled for every tile.
const HIDING_CYCLES: u32 = 64;

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub(super) waves: u32,
    pub(super) queries: u32,
    pub(super) keys: u32,
    pub(super) instruction: Option<[u32; 3]>,
    /// The columns of a tile of Q, padded to whole instructions.
    pub(super) depth: u32,
    /// Likewise of V. Where a head's do not fit in registers, `parts` workgroups take a tile each.
    pub(super) width: u32,
    pub(super) parts: u32,
    pub(super) rescaling: Rescaling,
}

impl Tiling {
    /// The fewest keys and columns of V that the products can take.
    pub(super) fn least_tile(&self) -> [u32; 2] {
        self.instruction.map_or([self.keys, self.width], |[side, _, depth]| [side.max(depth), side])
    }
}

impl AttentionSpec {
    /// Its tiling, with keys that are left open halved `halvings` times.
    pub(super) fn tiling(&self, halvings: u32) -> Tiling {
        let processor = self.target.processor();
        let limits = processor.limits();
        // The longest instruction leaves the most room for the softmax beside it.
        let longest = |fits: &dyn Fn(&MatrixInstruction) -> bool| {
            let square =
                processor.matrix_instructions().filter(|each| (each.blocks, each.m) == (1, each.n));
            let able =
                square.filter(|each| each.accepts(self.data_type, self.data_type) && fits(each));
            able.max_by_key(|each| [each.m, each.k])
        };
        let best = longest(&|_| true);
        let (side, terms) = best.map_or((16, 16), |best| (best.m, best.k));
        let lane_terms =
            best.map_or(8, |best| best.layout(MatrixOperand::B, self.data_type).elements());
        let depth = self.head_dim.next_multiple_of(terms.max(16));
        let width = |parts: u32| self.value_dim().div_ceil(parts).next_multiple_of(side);

        // The registers of a wave that are left by its queries, its sums and two tiles of scores.
        let left = |waves: u32, queries: u32, keys: u32, parts: u32| {
            let held = queries * depth * lane_terms / (2 * side * terms)
                + queries * (width(parts) + 2 * keys) / limits.wave_size;
            limits.vector_budget(waves).min(limits.vgprs + limits.agprs).saturating_sub(held)
        };
        let is_direct = processor.wide_direct_to_lds().is_some_and(|route| !route.per_lane_address);
        // A wave takes a query for every two lanes, and as a rule 256 registers.
        let per_wave = limits.wave_size / 2;
        let is_roomy = |waves, keys| {
            left(waves, per_wave, keys, 1) >= WORKING_REGISTERS[usize::from(!is_direct)]
        };
        let most_waves = limits.simds * (limits.vgprs_per_simd / 256).min(2);
        let waves = self.waves.unwrap_or(match self.tile {
            Some(tile) => {
                (1..=most_waves).rfind(|waves| tile.0[0] % (waves * per_wave) == 0).unwrap_or(1)
            }
            None if !is_roomy(most_waves, 32) && is_roomy(limits.simds, 32) => limits.simds,
            None => most_waves,
        });
        let suits = |&keys: &u32| {
            let two_buffers = 2 * keys * (depth + width(1)) * 2;
            is_roomy(waves, keys)
                && (limits.wave_size > 32
                    || left(waves, per_wave, keys, 1) >= NARROW_WORKING_REGISTERS)
                && two_buffers <= limits.lds_bytes
                && (keys <= 64 || depth + width(1) <= 128)
        };
        // Factors that a wave holds twice leave room for few keys.
        let holds_twice = processor.matrix_unit().replicates_inputs;
        let most_keys = match holds_twice {
            true if depth + width(1) <= 128 => 32,
            true => 16,
            false => [128, 64].into_iter().find(suits).unwrap_or(32),
        };
        let open = || [waves * per_wave, (most_keys >> halvings).max(16)];
        let [queries, keys] = self.tile.map_or_else(open, |tile| tile.0);

        let least = LEAST_WORKING_REGISTERS[usize::from(holds_twice)];
        let fits = |&parts: &u32| {
            depth.max(width(1)) <= 128 || left(waves, queries / waves, keys, parts) >= least
        };
        let width = width([1, 2].into_iter().find(fits).unwrap_or(4));
        let instruction =
            longest(&|each| queries % (waves * each.m) == 0 && keys % each.m.max(each.k) == 0);
        let hides = |each: &MatrixInstruction| {
            let cycles =
                (depth + width) * each.cycles(self.data_type, self.data_type) * limits.wave_size
                    / (each.m * each.n * each.k);
            // A wave that is alone on its SIMD keeps its sums in AGPRs, out of arithmetic's reach.
            cycles >= HIDING_CYCLES
                && waves > limits.simds
                && processor.timings().vector_into_matrix.is_some()
                && !processor.matrix_unit().accumulates_in_agprs
        };
        let is_hidden = self.softcap.is_none() && instruction.is_some_and(hides);
        Tiling {
            rescaling: if is_hidden { Rescaling::Always } else { Rescaling::Seldom },
            waves,
            queries,
            keys,
            instruction: instruction.map(|each| [each.m, each.n, each.k]),
            depth,
            width,
            parts: self.value_dim().div_ceil(width),
        }
    }
}
