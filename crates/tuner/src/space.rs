//! The choices of a GEMM that are searched.

use std::{
    cmp::Reverse,
    iter::{Chain, Take},
    option,
};

use gpu_arch::MatrixInstruction;
use kernels::{GemmProblem, GemmSpec, Scales, Split};
use wavesim::timing::Gpu;

use crate::pace::Tiling;

const SIDES: [u32; 12] = [16, 32, 48, 64, 96, 128, 160, 192, 224, 256, 384, 512];
/// Further rows of a tile, for a few tokens.
const SKINNY_SIDES: [u32; 6] = [80, 112, 144, 288, 320, 448];
/// Bytes of each row of A and B in one K step.
const ROW_BYTES: [u32; 4] = [64, 128, 256, 512];
const WAVES: [u32; 8] = [1, 2, 3, 4, 5, 6, 7, 8];
const STAGES: [u32; 4] = [1, 2, 3, 4];
/// The most tokens for which memory bounds a product. Its weights bypass LDS, so it has room for
/// more stages.
pub(crate) const FEW_TOKENS: u32 = 64;
const TALL_TILE: u32 = 256;
const DEEP_STAGES: u32 = 5;
/// The rows that share one of [`Scales::Block128`], and the most weights in a step of a tile that
/// [straddles](Space::straddles_scales) them. More would run out of scalar registers.
const SCALED_BLOCK: u32 = 128;
const MOST_STRADDLING: u32 = 192 * 128;
const PARTS: [u32; 7] = [2, 3, 4, 6, 8, 12, 16];
/// The most parts that a spec allows.
const MOST_PARTS: u64 = 1024;

/// A kernel, apart from how its workgroups share K.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) tile: [u32; 3],
    pub(crate) waves: u32,
    pub(crate) instruction: [u32; 3],
    pub(crate) stages: u32,
}

impl Shape {
    /// `spec` with these choices.
    pub(crate) fn apply(&self, spec: &GemmSpec, split: Split) -> GemmSpec {
        let spec = spec.clone().with_tile(self.tile).with_waves(self.waves);
        spec.with_instruction(self.instruction).with_stages(self.stages).with_split(split)
    }
}

/// The pinned value, or else all of `open`.
pub(crate) fn pinned_or<T: Copy, Open: IntoIterator<Item = T>>(
    pinned: Option<T>,
    open: Open,
) -> Chain<option::IntoIter<T>, Take<Open::IntoIter>> {
    pinned.into_iter().chain(open.into_iter().take(if pinned.is_some() { 0 } else { usize::MAX }))
}

/// The kernels that keep a spec's own choices, and might suit a problem.
pub(crate) struct Space<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) spec: &'a GemmSpec,
    pub(crate) problem: &'a GemmProblem,
    may_split: bool,
    /// That of a tile of one element.
    unit: Tiling,
    /// The shapes of the matrix instructions that take its types, the narrowest and then the deepest
    /// first, each with its FLOPs in a cycle.
    able: Vec<([u32; 3], u32)>,
}

impl<'a> Space<'a> {
    pub(crate) fn new(
        gpu: &'a Gpu,
        spec: &'a GemmSpec,
        problem: &'a GemmProblem,
        may_split: bool,
    ) -> Self {
        let [a, b] = spec.factor_types();
        let takes_types = |instruction: &&MatrixInstruction| {
            instruction.accepts(a, b)
                && instruction.is_scaled() == spec.has_scaled_products()
                && (instruction.blocks, instruction.accumulator) == (1, a.accumulator())
        };
        let able = spec.target.processor().matrix_instructions().filter(takes_types);
        let mut able: Vec<_> =
            able.map(|it| ([it.m, it.n, it.k], it.flops() / it.cycles(a, b))).collect();
        able.sort_unstable_by_key(|&([m, n, k], _)| (m, n, Reverse(k)));
        Self { gpu, spec, problem, may_split, unit: Tiling::new(spec, [1; 3]), able }
    }

    pub(crate) fn tiling(&self, tile: [u32; 3]) -> Tiling {
        self.unit.with_tile(tile)
    }

    /// How many times as long as at the peak rate a product takes with `instruction`.
    pub(crate) fn slowness(&self, instruction: [u32; 3]) -> f64 {
        let peak = self.able.iter().map(|&(_, rate)| rate).max();
        let own = self.able.iter().find(|(shape, _)| *shape == instruction);
        peak.zip(own).map_or(1.0, |(peak, &(_, rate))| f64::from(peak) / f64::from(rate))
    }

    /// Those that differ only in K are together, the shallowest first.
    pub(crate) fn tiles(&self) -> Vec<[u32; 3]> {
        if let Some(tile) = self.spec.tile {
            return vec![tile.0];
        }
        let (spec, granules) = (self.spec, self.spec.tile_granules());
        // Quantised weights take a step of 32 bytes and up.
        let widest =
            if spec.has_quantised_weights() { 2 * spec.type_a.bits() } else { spec.type_b.bits() };
        let bits = spec.type_a.bits().max(widest).next_power_of_two();
        let least_depth = self.able.iter().map(|(shape, _)| shape[2]).min().unwrap_or(1);
        let in_groups = |depth: u32| match spec.scales.depth() {
            Some(group) if !spec.suits_scales(depth) => 1 << group.trailing_zeros(),
            // A shorter step would scale its sums more often, and a longer one has too many products.
            Some(block) if spec.scales == Scales::Block128 && !spec.has_quantised_weights() => {
                depth.clamp(block, 2 * block)
            }
            _ => depth,
        };
        let mut depths = ROW_BYTES.map(|bytes| in_groups(8 * bytes / bits).max(least_depth));
        depths.sort_unstable();
        // A length that needs as many tiles as a shorter one only adds padding, though a power of two
        // may still be shared better.
        let fitting = |all: &[u32], axis: usize, size: u32| {
            let pinned_waves = spec.wave_grid.and_then(|grid| grid.0.get(axis).copied());
            let block = spec.instruction.map_or(1, |shape| shape.0[axis]).max(granules[axis]);
            let unit = block.clamp(1, 1024) * pinned_waves.unwrap_or(1);
            let mut kept: Vec<_> = all.iter().map(|side| side.next_multiple_of(unit)).collect();
            kept.dedup_by(|longer, shorter| {
                let may_help = longer.is_power_of_two() && !shorter.is_power_of_two();
                size.div_ceil(*longer) == size.div_ceil(*shorter) && !may_help
            });
            kept
        };
        let mut sides = SIDES.to_vec();
        // Where memory bounds a product, each compute unit must ask for its share.
        sides.extend(SKINNY_SIDES.iter().filter(|_| self.problem.n <= FEW_TOKENS));
        sides.sort_unstable();
        let rows = fitting(&sides, 0, self.problem.m.saturating_mul(spec.halves()));
        let (columns, depths) =
            (fitting(&SIDES, 1, self.problem.n), fitting(&depths, 2, self.problem.k));
        let mut tiles = Vec::new();
        for m in rows {
            for &n in &columns {
                let all = depths.iter().map(|&k| [m, n, k]);
                tiles.extend(
                    all.filter(|&[m, _, k]| !self.straddles_scales(m) || m * k <= MOST_STRADDLING),
                );
            }
        }
        tiles
    }

    /// Whether a tile of `m` rows may lie across two blocks of scales. It then loads one for each row.
    fn straddles_scales(&self, m: u32) -> bool {
        let (rows, block) = (m / self.spec.halves(), SCALED_BLOCK);
        self.spec.scales == Scales::Block128
            && !rows.is_multiple_of(block)
            && !block.is_multiple_of(rows)
    }

    /// Whether arithmetic may be trusted with a tile of `m` rows. It does not count the loads of
    /// scales for each row, which only a few tokens leave time for.
    pub(crate) fn is_predictable(&self, m: u32) -> bool {
        self.problem.n <= FEW_TOKENS || !self.straddles_scales(m)
    }

    /// The spec's instruction, or the deepest 16x16, 32x16 and 32x32 ones that divide `tile`.
    pub(crate) fn instructions(&self, tile: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
        let divides = move |shape: &[u32; 3]| (0..3).all(|at| tile[at].is_multiple_of(shape[at]));
        let deepest = [[16, 16], [32, 16], [32, 32]].into_iter().filter_map(move |sides| {
            self.able
                .iter()
                .map(|&(shape, _)| shape)
                .find(|shape| shape[..2] == sides && divides(shape))
        });
        pinned_or(self.spec.instruction.map(|shape| shape.0), deepest)
    }

    pub(crate) fn shapes_with(
        &self,
        tile: [u32; 3],
        instruction: [u32; 3],
    ) -> impl Iterator<Item = Shape> + use<> {
        let (spec, granules) = (self.spec, self.spec.tile_granules());
        let asked_waves =
            spec.waves.or(spec.wave_grid.map(|grid| grid.0[0].saturating_mul(grid.0[1])));
        let sides = [instruction[0] * spec.halves(), instruction[1]];
        let [down, across] = [0, 1].map(|at| tile[at].div_ceil(sides[at].max(granules[at])));
        let blocks = down * across;
        // Through LDS, a tall tile would not fit, and quantised weights would be converted slowly.
        let must_bypass = spec.tile.is_none()
            && self.problem.n <= FEW_TOKENS
            && (spec.has_quantised_weights() || tile[0] > TALL_TILE);
        // Fewer waves than SIMDs suit only a tile that is too small to share.
        let suits = move |&waves: &u32| match waves {
            _ if must_bypass && down % waves != 0 => false,
            // These give a tile of 80, 96 or 112 weights more loads in flight than one or two would.
            3 => across <= 2 && down == 9,
            5..=7 => across <= 4 && down % waves == 0 && down % 4 != 0,
            _ => blocks % waves == 0 && (waves >= 4 || blocks <= 4 || blocks % 4 != 0),
        };
        let deep = (tile[1] <= FEW_TOKENS && tile[0] > 2 * tile[1]).then_some(DEEP_STAGES);
        let stages = pinned_or(spec.stages, STAGES.into_iter().chain(deep));
        pinned_or(asked_waves, WAVES.into_iter().filter(suits)).flat_map(move |waves| {
            stages.clone().map(move |stages| Shape { tile, waves, instruction, stages })
        })
    }

    /// The ways to share K. The spec's own is kept if it has one.
    pub(crate) fn splits(&self, tile: [u32; 3]) -> Vec<Split> {
        self.splits_among(tile, &PARTS)
    }

    /// Those of them that fill the GPU, and none.
    pub(crate) fn likely_splits(&self, tile: [u32; 3]) -> Vec<Split> {
        self.splits_among(tile, &[])
    }

    fn splits_among(&self, tile: [u32; 3], parts: &[u32]) -> Vec<Split> {
        if self.spec.split != Split::None || !self.may_split {
            return vec![self.spec.split];
        }
        let (tiling, units) = (self.tiling(tile), self.spec.target.product().units);
        let (tiles, steps) = (tiling.tiles(self.problem), tiling.counts(self.problem)[2].into());
        let filling = [1, 2].map(|each| (each * u64::from(units) / tiles).min(MOST_PARTS));
        let mut parts: Vec<_> = parts.iter().copied().map(u64::from).chain(filling).collect();
        // With many rounds of workgroups, the last round's idle units hardly matter.
        parts.retain(|parts| (2..=steps).contains(parts) && tiles < 4 * u64::from(units));
        parts.sort_unstable();
        parts.dedup_by_key(|parts| steps.div_ceil(*parts));
        let shared = parts.into_iter().map(|parts| Split::SplitK(parts as u32));
        [Split::None].into_iter().chain(shared).chain([Split::StreamK(Some(units))]).collect()
    }
}
