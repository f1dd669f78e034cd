//! The default tile of a GEMM whose K step easily takes only parts of cache lines.
//!
//! The L1 fetches whole lines. 128 `fp4` fill half of one, 256 `fp6` one and a half, and a row's MX
//! scales a sliver. So the tile is the tall or the wide one, with the shortest K step, for which the
//! L1 leaves the matrix unit busy.

use crate::{GemmSpec, Scales};

/// The K steps to choose from. The last is the shortest in which 6-bit elements fill whole lines.
const DEPTHS: [u32; 3] = [128, 256, 512];
/// The L1's share of the time up to which a shorter K step is preferred.
const TOLERATED: f64 = 9.0 / 8.0;
/// How much longer a loop takes than its loads do, if some pass through registers.
const REGISTER_PENALTY: f64 = 1.25;

impl GemmSpec {
    /// Whether the target loads 16 bytes for each lane straight into LDS, lane after lane.
    pub(super) fn has_wide_direct_loads(&self) -> bool {
        self.target.processor().wide_direct_to_lds().is_some_and(|route| !route.per_lane_address)
    }

    /// Whether some factor's elements straddle cache lines and vectors.
    pub(super) fn has_six_bit_factor(&self) -> bool {
        self.factor_types().iter().any(|ty| ty.bits() == 6)
    }

    /// Whether those loads serve A and B with a K step of `depth`. Rows of 6-bit elements along K
    /// must be whole cache lines.
    pub(super) fn is_direct(&self, depth: u32) -> bool {
        let mut sides = self.factor_types().into_iter().zip(self.layout.k_is_contiguous());
        sides.all(|(ty, is_along_k)| {
            ty.bits().is_power_of_two() || !is_along_k || depth.is_multiple_of(DEPTHS[2])
        })
    }

    /// Whether a single buffer can be refilled while it is read. That takes direct loads, and rows
    /// along K that are several cache lines, of which some are free at any time.
    fn may_have_one_buffer(&self, depth: u32) -> bool {
        let line = self.target.processor().timings().line_bytes;
        let mut sides = self.factor_types().into_iter().zip(self.layout.k_is_contiguous());
        self.is_direct(depth)
            && sides.all(|(ty, is_along_k)| !is_along_k || depth * ty.bits() / 8 > line)
    }

    /// The best tile that has twice the area of the small one, if any fits.
    pub(super) fn tile_of_whole_lines(&self, [m, n, k]: [u32; 3]) -> Option<[u32; 3]> {
        // The small tile's step is a whole line, unless its elements have 6 bits.
        let least = if self.has_six_bit_factor() { self.least_depth() } else { k };
        let depths = DEPTHS.into_iter().filter(|&depth| depth >= least);
        let tiles = depths.flat_map(|k| [[2 * m, n, k], [m, 2 * n, k]]);
        let rank = |tile @ [_, _, k]: [u32; 3]| {
            let penalty = if self.is_direct(k) { 1.0 } else { REGISTER_PENALTY };
            let share = penalty * self.l1_share_of(self.fetched_bytes(tile), tile);
            // Positive floats are ordered as their bits are.
            (share.max(TOLERATED).to_bits(), k, share.to_bits())
        };
        let fitting = tiles.filter(|&tile @ [_, _, k]| {
            let scaled = if self.scales == Scales::Mx && k < DEPTHS[2] { 4 } else { 2 };
            self.has_room_for(tile, if self.may_have_one_buffer(k) { 1 } else { 2 }, scaled)
        });
        fitting.min_by_key(|&tile| rank(tile))
    }

    /// The bytes of the cache lines that a K step of `tile` takes, on average over its origins.
    fn fetched_bytes(&self, tile @ [m, n, k]: [u32; 3]) -> u32 {
        let line = self.target.processor().timings().line_bytes;
        let of_side = |side: usize| {
            let rows = tile[side];
            let [length, count] =
                if self.layout.k_is_contiguous()[side] { [k, rows] } else { [rows, k] };
            let bytes = length * self.factor_types()[side].bits() / 8;
            count * (bytes + line - line.min(1 << bytes.trailing_zeros()))
        };
        // The generator fetches row-major scales for as many steps as it has room for, twice over.
        let steps = match () {
            () if k == DEPTHS[1] && self.has_room_for(tile, 2, 16) => 8,
            () if self.has_room_for(tile, 1, 4) => 2,
            () => 1,
        };
        let scales = match self.scales {
            Scales::Mx => (m + n) * line / steps,
            Scales::MxSwizzled => (m + n) * k / Self::MX_BLOCK,
            _ => 0,
        };
        of_side(0) + of_side(1) + scales
    }
}
