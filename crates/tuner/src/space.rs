//! The choices that are searched.

use gpu_arch::MatrixInstruction;
use kernels::{GemmSpec, Split};

use crate::Task;

const SIDES: [u32; 5] = [16, 32, 64, 128, 256];
/// Bytes of each row of A and B in one K tile.
const ROW_BYTES: [u32; 4] = [64, 128, 256, 512];
const WAVES: [u32; 4] = [1, 2, 4, 8];
const STAGES: [u32; 4] = [1, 2, 3, 4];
const PARTS: [u32; 9] = [2, 3, 4, 6, 8, 12, 16, 24, 32];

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
fn pinned_or<T>(pinned: Option<T>, open: impl IntoIterator<Item = T>) -> Vec<T> {
    pinned.map_or_else(|| open.into_iter().collect(), |value| vec![value])
}

impl Task<'_> {
    /// Every shape that keeps the spec's own choices and might fit a compute unit.
    pub(crate) fn shapes(&self) -> Vec<Shape> {
        let spec = self.spec;
        let asked_waves =
            spec.waves.or(spec.wave_grid.map(|grid| grid.0[0].saturating_mul(grid.0[1])));
        let mut shapes = Vec::new();
        for tile in pinned_or(spec.tile.map(|tile| tile.0), self.tiles()) {
            for instruction in
                pinned_or(spec.instruction.map(|shape| shape.0), self.instructions(tile))
            {
                let blocks = tile[0].div_ceil(instruction[0].max(1))
                    * tile[1].div_ceil(instruction[1].max(1));
                // Fewer waves than SIMDs suit only a tile that is too small to share.
                let suits = |&waves: &u32| {
                    blocks % waves == 0 && (waves >= 4 || blocks <= 4 || blocks % 4 != 0)
                };
                for waves in pinned_or(asked_waves, WAVES.into_iter().filter(suits)) {
                    let shape = |stages| Shape { tile, waves, instruction, stages };
                    shapes.extend(pinned_or(spec.stages, STAGES).into_iter().map(shape));
                }
            }
        }
        shapes.retain(|shape| self.occupancy_bound(shape) > 0);
        shapes
    }

    /// Tiles with no side twice the problem's or more, unless none is smaller.
    fn tiles(&self) -> Vec<[u32; 3]> {
        let bits = self.spec.type_a.bits().max(self.spec.type_b.bits()).next_power_of_two();
        let least_depth = self.able().map(|instruction| instruction.k).min().unwrap_or(1);
        let granules = self.spec.tile_granules();
        let depths = ROW_BYTES.map(|bytes| (8 * bytes / bits).max(least_depth).max(granules[2]));
        let sides = SIDES.map(|side| side.max(granules[0]));
        let fitting = |all: &[u32], size: u32| {
            let mut kept: Vec<_> =
                all.iter().copied().filter(|&side| side == all[0] || side / 2 < size).collect();
            kept.dedup();
            kept
        };
        let mut tiles = Vec::new();
        for m in fitting(&sides, self.problem.m) {
            for n in fitting(&sides, self.problem.n) {
                tiles.extend(fitting(&depths, self.problem.k).into_iter().map(|k| [m, n, k]));
            }
        }
        tiles
    }

    fn able(&self) -> impl Iterator<Item = &'static MatrixInstruction> + Clone {
        let spec = self.spec;
        self.gpu.processor.matrix_instructions().filter(move |instruction| {
            instruction.accepts(spec.type_a, spec.type_b)
                && instruction.is_scaled() == spec.scales.is_mx()
                && (instruction.blocks, instruction.accumulator) == (1, spec.accumulator())
        })
    }

    /// The deepest 16x16 and 32x32 instructions that divide `tile`.
    fn instructions(&self, tile: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
        let shapes = self.able().map(|instruction| [instruction.m, instruction.n, instruction.k]);
        let dividing =
            shapes.filter(move |shape| (0..3).all(|axis| tile[axis].is_multiple_of(shape[axis])));
        [16, 32]
            .into_iter()
            .filter_map(move |side| dividing.clone().filter(|s| s[..2] == [side; 2]).max())
    }

    /// The ways to share K. The spec's own is kept if it has one.
    pub(crate) fn splits(&self, shape: &Shape) -> Vec<Split> {
        let (tiles, steps) = (self.tile_count(shape), self.steps(shape));
        // With many rounds of workgroups, the last round's idle units hardly matter.
        let is_worthwhile = |parts: &u32| *parts <= steps && tiles < 4 * u64::from(self.gpu.units);
        let shared = PARTS.into_iter().filter(is_worthwhile).map(Split::SplitK);
        let open =
            [Split::None].into_iter().chain(shared).chain([Split::StreamK(Some(self.gpu.units))]);
        pinned_or(Some(self.spec.split).filter(|split| *split != Split::None), open)
    }

    /// Output tiles in the whole batch.
    pub(crate) fn tile_count(&self, shape: &Shape) -> u64 {
        let across = |size: u32, axis: usize| u64::from(size.div_ceil(shape.tile[axis]));
        (across(self.problem.m, 0) * across(self.problem.n, 1))
            .saturating_mul(self.problem.batch.into())
    }

    /// K tiles in one output tile.
    pub(crate) fn steps(&self, shape: &Shape) -> u32 {
        self.problem.k.div_ceil(shape.tile[2])
    }
}
