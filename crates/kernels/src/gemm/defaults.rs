//! The tile, waves and stages of a GEMM that does not give them, by rule from the target's tables.

use gpu_arch::{DataType, MatrixInstruction, TransposingRead};

use crate::{GemmSpec, Layout, Scales, Split};

/// Bits of a cache line: what a default tile's K step takes of each row, if the LDS is large.
const LINE_BITS: u32 = 1024;
const SMALL_LDS_BYTES: u32 = 64 << 10;
/// A tile of at most this many sums prefetches deeply, into at most this many registers.
const SMALL_TILE: u32 = 64 * 64;
const PREFETCH_REGISTERS: u32 = 96;
/// From this many sums on, a tile may get eight waves.
const LARGE_TILE: u32 = 256 * 128;
/// The L1's share of a loop's time from which a tile is doubled, since no L1 stays that busy without
/// gaps. The limit is lower where its loads are narrow.
const BUSY: f64 = 0.75;
const BUSY_IF_TURNING: f64 = 0.5;
/// The share above which even the doubled tile leaves the matrix unit idle for a fifth of the time.
const OVERLOADED: f64 = 1.25;

impl GemmSpec {
    /// The default tile: 128x128, or larger where the tables show that this would starve the matrix
    /// unit. A request that gives any of the tiling keeps the small one, which suits any such choice.
    pub(super) fn default_tile(&self) -> [u32; 3] {
        let small @ [m, n, k] = self.small_tile();
        let Self { waves, wave_grid, instruction, stages, direct_to_lds, split, .. } = *self;
        let is_open = (waves, wave_grid, instruction, stages, direct_to_lds, split)
            == (None, None, None, None, None, Split::None);
        if !is_open || self.is_for_weights() || self.scales == Scales::Block128 {
            return small;
        }
        // Arithmetic on single elements bounds such a loop, and a larger tile only makes it longer.
        if self.turned_in_registers().any(|ty| ty.bits() < 8) {
            return small;
        }
        let larger = [2 * m, n, k];
        if self.l1_share(larger) > OVERLOADED && self.has_room_for([2 * m, 2 * n, k], 2, 4) {
            return [2 * m, 2 * n, k];
        }
        if self.l1_share(small) < BUSY && !self.is_slowed_by_turning() {
            return small;
        }
        let is_narrow = self.factor_types().iter().any(|ty| ty.bits() < 8);
        if self.has_wide_direct_loads() && (is_narrow || self.has_scaled_products()) {
            return self.tile_of_whole_lines(small).unwrap_or(small);
        }
        if self.has_room_for(larger, 2, 4) { larger } else { small }
    }

    /// Whether it is a kind of product that a model's weights have, whose loop has more work than a
    /// plain one's.
    fn is_for_weights(&self) -> bool {
        self.gated || self.preshuffled || self.has_quantised_weights()
    }

    /// The bytes of A and B in one K step of `tile`.
    fn step_bytes(&self, [m, n, k]: [u32; 3]) -> u32 {
        k * (m * self.type_a.bits() + n * self.type_b.bits()) / 8
    }

    /// The time that the L1 needs for a K step of `tile`, over the time that the matrix units need.
    fn l1_share(&self, tile: [u32; 3]) -> f64 {
        self.l1_share_of(self.step_bytes(tile), tile)
    }

    /// The same for a step that takes `bytes` from the L1.
    pub(super) fn l1_share_of(&self, bytes: u32, [m, n, k]: [u32; 3]) -> f64 {
        let (processor, [a, b]) = (self.target.processor(), self.factor_types());
        let rates = self.able_instructions().map(|each| each.flops() / each.cycles(a, b));
        let Some(peak) = rates.max() else { return 0.0 };
        let matrix = f64::from(2 * m * n * k) / f64::from(peak * processor.limits().simds);
        f64::from(bytes) / f64::from(processor.timings().l1_rate) / matrix
    }

    /// Whether the LDS holds `buffers` K steps of `tile`, and any MX scales of `scaled` steps.
    pub(super) fn has_room_for(&self, [m, n, k]: [u32; 3], buffers: u32, scaled: u32) -> bool {
        let bits = [0, 1].map(|side| {
            let (bits, is_along_k) =
                (self.factor_types()[side].bits(), self.layout.k_is_contiguous()[side]);
            if is_along_k { bits } else { bits.next_power_of_two() }
        });
        let scales = if self.has_scaled_products() { (m + n) * k / Self::MX_BLOCK } else { 0 };
        buffers * k * (m * bits[0] + n * bits[1]) / 8 + scaled * scales
            <= self.target.limits().lds_bytes
    }

    /// The types of the factors that are transposed on their way to LDS, since no read can do that.
    fn turned_in_registers(&self) -> impl Iterator<Item = DataType> {
        let reads = self.target.processor().transposing_reads();
        let is_read =
            move |bits: u32| bits >= 32 || reads.iter().any(|read| read.element_bits == bits);
        let sides = self.factor_types().into_iter().zip(self.layout.k_is_contiguous());
        sides.filter(move |&(ty, is_along_k)| !is_along_k && !is_read(ty.bits())).map(|(ty, _)| ty)
    }

    /// Whether the narrow loads and writes with which bytes are transposed hold up a small tile.
    fn is_slowed_by_turning(&self) -> bool {
        self.turned_in_registers().any(|ty| ty.bits() == 8)
            && self.l1_share(self.small_tile()) >= BUSY_IF_TURNING
    }

    /// Whether a tile is better shared by eight waves than by four. Each wave's code is then shorter,
    /// and has a neighbour on its SIMD to fill its stalls, but the waves read more from LDS.
    pub(super) fn prefers_eight_waves(&self, tile @ [m, n, k]: [u32; 3]) -> bool {
        let (processor, limits) = (self.target.processor(), self.target.limits());
        let sums_of_four = m * n * self.accumulator().bits() / (4 * 32 * limits.wave_size);
        let has_many_sums = sums_of_four >= limits.vgprs * 3 / 4;
        // These need more registers beside their sums than a second wave would leave them.
        let is_crowded = self.is_for_weights()
            || self.stages.is_some()
            || has_many_sums && self.turned_in_registers().any(|ty| ty.bits() <= 8);
        if has_many_sums {
            return !is_crowded || limits.agprs == 0;
        }
        // Loads straight to LDS stall no wave, so there the second must not make the loop slower. It
        // would where scales, narrow reads or the loads themselves already keep the LDS busy.
        let is_even = !self.has_six_bit_factor();
        let is_direct = match is_even {
            true => processor.wide_direct_to_lds().is_some(),
            false => {
                self.has_wide_direct_loads() && (self.layout != Layout::TN || self.is_direct(k))
            }
        };
        let is_wide =
            |read: &TransposingRead| (read.element_bits, read.bytes) == (self.type_a.bits(), 16);
        let reads_wide =
            self.layout == Layout::TN || processor.transposing_reads().iter().any(is_wide);
        let has_time =
            is_even && reads_wide && !self.has_scaled_products() && self.l1_share(tile) < 1.0;
        m * n >= LARGE_TILE && !is_crowded && (!is_direct || has_time)
    }

    /// The prefetch depth of a tile whose K step is far shorter than a trip to memory, if the steps in
    /// flight are sure to fit the registers.
    pub(super) fn deep_stages(&self, tile @ [m, n, _]: [u32; 3], waves: u32) -> Option<u32> {
        let bytes = self.step_bytes(tile);
        // More than the L1 holds cannot be in flight.
        let stages = if 2 * bytes < self.target.processor().timings().l1_bytes { 4 } else { 3 };
        let registers = (stages - 1) * bytes / (4 * waves * self.target.limits().wave_size);
        (m * n <= SMALL_TILE && registers <= PREFETCH_REGISTERS).then_some(stages)
    }

    pub(super) fn asked_waves(&self) -> Option<u32> {
        self.wave_grid.map(|grid| grid.0[0] * grid.0[1]).or(self.waves)
    }

    /// 128x128 where the waves can share that, and 64 or 128 bytes of K.
    fn small_tile(&self) -> [u32; 3] {
        let waves = self.asked_waves().unwrap_or(4);
        let even = 1 << (waves.trailing_zeros() / 2);
        let grid = self.wave_grid.map_or([waves / even, even], |grid| grid.0);
        let step_bits = LINE_BITS >> u32::from(self.target.limits().lds_bytes <= SMALL_LDS_BYTES);
        // Fewer waves hold fewer sums.
        let side = if waves < 4 { 64 } else { 128 };
        // Replicated fragments take twice the registers, which leaves room for half of the sums.
        let halving = u32::from(self.target.processor().matrix_unit().replicates_inputs);
        let [m, n] = [(side, grid[0]), (side >> halving, grid[1])]
            .map(|(side, waves)| (side / (32 * waves)).max(1) * 32 * waves);
        let bits = self.type_a.bits().max(self.type_b.bits());
        // Each lane loads 16 bytes of quantised weights at once, and a wave has 16 rows of them.
        let depth = if self.has_quantised_weights() {
            128 * self.target.limits().wave_size / 16 / self.type_a.bits()
        } else {
            step_bits / bits
        };
        let depth = depth.next_multiple_of(self.least_depth()).max(self.least_depth());
        let group = self.scales.depth().unwrap_or(depth);
        let depth = match self.scales {
            _ if !self.suits_scales(depth) => 1 << group.trailing_zeros(),
            Scales::Block128 if !self.has_quantised_weights() => depth.max(group),
            _ => depth,
        };
        [m, n, depth]
    }

    /// The K that one instruction, or one block of scales, takes.
    pub(super) fn least_depth(&self) -> u32 {
        let deepest = self.able_instructions().map(|instruction| instruction.k).max().unwrap_or(1);
        deepest.max(self.tile_granules()[2])
    }

    /// The target's matrix instructions that take its factors, and its scales if it has any for them.
    fn able_instructions(&self) -> impl Iterator<Item = &'static MatrixInstruction> {
        let ([a, b], is_scaled) = (self.factor_types(), self.has_scaled_products());
        let all = self.target.processor().matrix_instructions();
        all.filter(move |each| each.accepts(a, b) && each.is_scaled() == is_scaled)
    }
}
