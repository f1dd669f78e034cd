//! Fills in the tile and waves of a request, and generates it.

use codegen::{Mapping, Plan};
use isa::Program;

use crate::{Error, GemmSpec, Scales, Split, spec::LaidOut};

/// Bits of a cache line: what a default tile's K step takes of each row, if the LDS is large.
const LINE_BITS: u32 = 1024;
const SMALL_LDS_BYTES: u32 = 64 << 10;
/// A tile of at most this many sums prefetches deeply, into at most this many registers.
const SMALL_TILE: u32 = 64 * 64;
const PREFETCH_REGISTERS: u32 = 96;

impl GemmSpec {
    /// The kernel's program. If it cannot be built, the error names a nearby request that can.
    pub fn generate(&self) -> Result<Program, Error> {
        Ok(self.resolve_and_generate()?.1)
    }

    /// As [`Self::generate`], but a refusal is quick, as it suggests nothing. For searches.
    pub fn try_generate(&self) -> Result<Program, Error> {
        self.validate()?;
        self.with_plan(|plan| plan.generate(&self.options))
    }

    /// Whether the target has a way to do this, found without generating anything. The kernel may
    /// still prove too large for its registers.
    pub fn is_supported(&self) -> bool {
        self.validate().is_ok() && self.with_plan(|_| Ok(())).is_ok()
    }

    /// This with every open choice filled in. It generates the same kernel.
    pub fn resolved(&self) -> Result<Self, Error> {
        self.validate()?;
        self.with_plan(|plan| Ok(self.as_planned(plan)))
            .map_err(|error| self.with_suggestion(error))
    }

    pub(crate) fn resolve_and_generate(&self) -> Result<(Self, Program), Error> {
        self.validate()?;
        self.with_plan(|plan| Ok((self.as_planned(plan), plan.generate(&self.options)?)))
            .map_err(|error| self.with_suggestion(error))
    }

    pub(crate) fn lay_out(&self) -> Result<LaidOut, Error> {
        let (resolved, mapping) = (self.resolved()?, self.with_plan(|plan| Ok(plan.resolved()))?);
        let graph = self.graph(self.tile_or_default())?;
        Ok(LaidOut { resolved: resolved.into(), graph, mapping })
    }

    fn as_planned(&self, plan: &Plan) -> Self {
        let mapping = plan.resolved();
        let split = if self.split == Split::StreamK(None) {
            Split::StreamK(Some(self.compute_units()))
        } else {
            self.split
        };
        Self {
            tile: Some(self.tile_or_default().into()),
            waves: Some(mapping.waves),
            wave_grid: mapping.wave_grid.map(Into::into),
            instruction: mapping.instruction.map(Into::into),
            stages: mapping.stages,
            direct_to_lds: mapping.direct_to_lds,
            group_size: Some(self.group_size_or_default()),
            chiplets: Some(self.chiplets_or_default()),
            split,
            ..self.clone()
        }
    }

    /// What the scales need the tile's M, N and K to be multiples of.
    pub fn tile_granules(&self) -> [u32; 3] {
        let [rows, blocks] = Self::SCALE_BLOCKING.shape();
        match self.scales {
            Scales::MxSwizzled => [rows, rows, blocks * Self::MX_BLOCK],
            Scales::Mx => [1, 1, Self::MX_BLOCK],
            _ => [1; 3],
        }
    }

    pub(super) fn tile_or_default(&self) -> [u32; 3] {
        self.tile.map_or_else(|| self.default_tile(), |tile| tile.0)
    }

    /// Plans the graph for the first number of waves that it can be mapped to.
    fn with_plan<T>(&self, then: impl FnOnce(&Plan) -> Result<T, Error>) -> Result<T, Error> {
        let tile = self.tile_or_default();
        if self.scales.is_mx() && !tile[2].is_multiple_of(Self::MX_BLOCK) {
            return Err(Error::unsupported(format!(
                "a K step of {} is not whole blocks of {}",
                tile[2],
                Self::MX_BLOCK
            )));
        }
        let unit = self.tile_granules();
        if self.scales == Scales::MxSwizzled
            && (0..3).any(|axis| !tile[axis].is_multiple_of(unit[axis]))
        {
            let [m, n, k] = unit;
            return Err(Error::unsupported(format!(
                "pre-swizzled scales need a tile that is a multiple of {m}x{n}x{k}"
            )));
        }
        let graph = self.graph(tile)?;
        let staged = |waves, stages| {
            let mapping = Mapping::new(waves)
                .with_wave_grid(self.wave_grid.map(|grid| grid.0))
                .with_instruction(self.instruction.map(|instruction| instruction.0))
                .with_stages(stages)
                .with_direct_to_lds(self.direct_to_lds);
            graph.plan(self.target, &mapping)
        };
        let plan = |waves| match self.deep_stages(tile, waves).filter(|_| self.stages.is_none()) {
            Some(deep) => staged(waves, Some(deep)).or_else(|_| staged(waves, None)),
            None => staged(waves, self.stages),
        };
        then(&match self.asked_waves() {
            Some(waves) => plan(waves)?,
            None => plan(4).or_else(|error| {
                [8, 2, 1].into_iter().find_map(|waves| plan(waves).ok()).ok_or(error)
            })?,
        })
    }

    /// The prefetch depth of a tile whose K step is far shorter than a trip to memory, if the steps in
    /// flight are sure to fit the registers.
    fn deep_stages(&self, [m, n, k]: [u32; 3], waves: u32) -> Option<u32> {
        let bytes = k * (m * self.type_a.bits() + n * self.type_b.bits()) / 8;
        // More than the L1 holds cannot be in flight.
        let stages = if 2 * bytes < self.target.processor().timings().l1_bytes { 4 } else { 3 };
        let registers = (stages - 1) * bytes / (4 * waves * self.target.limits().wave_size);
        (m * n <= SMALL_TILE && registers <= PREFETCH_REGISTERS).then_some(stages)
    }

    fn asked_waves(&self) -> Option<u32> {
        self.wave_grid.map(|grid| grid.0[0] * grid.0[1]).or(self.waves)
    }

    /// 128x128 where the waves can share that, and 64 or 128 bytes of K.
    pub(super) fn default_tile(&self) -> [u32; 3] {
        let waves = self.asked_waves().unwrap_or(4);
        let even = 1 << (waves.trailing_zeros() / 2);
        let grid = self.wave_grid.map_or([waves / even, even], |grid| grid.0);
        let step_bits = LINE_BITS >> u32::from(self.target.limits().lds_bytes <= SMALL_LDS_BYTES);
        // Fewer waves hold fewer sums.
        let side = if waves < 4 { 64 } else { 128 };
        let [m, n] = grid.map(|waves| (side / (32 * waves)).max(1) * 32 * waves);
        [
            m,
            n,
            (step_bits / self.type_a.bits().max(self.type_b.bits()))
                .next_multiple_of(self.least_depth())
                .max(self.least_depth()),
        ]
    }

    /// The K that one instruction, or one block of scales, takes.
    pub(super) fn least_depth(&self) -> u32 {
        let able = self.target.processor().matrix_instructions().filter(|instruction| {
            instruction.accepts(self.type_a, self.type_b)
                && instruction.is_scaled() == self.scales.is_mx()
        });
        let deepest = able.map(|instruction| instruction.k).max().unwrap_or(1);
        deepest.max(self.tile_granules()[2])
    }
}
