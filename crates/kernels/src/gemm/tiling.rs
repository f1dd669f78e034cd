//! Fills in the tile and waves of a request, and generates it.

use codegen::{Mapping, graph::Graph};

use crate::{Error, GemmSpec, Scales, Split};

/// Bits of a cache line: what a default tile's K step takes of each row, if the LDS is large.
const LINE_BITS: u32 = 1024;
const SMALL_LDS_BYTES: u32 = 64 << 10;

impl GemmSpec {
    /// The kernel's program. If it cannot be built, the error names a nearby request that can.
    pub fn generate(&self) -> Result<isa::Program, Error> {
        self.validate()?;
        self.build().map_err(|error| self.with_suggestion(error))
    }

    /// As [`Self::generate`], but a refusal is quick, as it suggests nothing. For searches.
    pub fn try_generate(&self) -> Result<isa::Program, Error> {
        self.validate().and_then(|()| self.build())
    }

    /// Whether the target has a way to do this, found without generating anything. The kernel may
    /// still prove too large for its registers.
    pub fn is_supported(&self) -> bool {
        self.validate().is_ok() && self.plan().is_ok()
    }

    /// This with every open choice filled in. It generates the same kernel.
    pub fn resolved(&self) -> Result<Self, Error> {
        self.validate()?;
        let (_, tile, mapping) = self.plan().map_err(|error| self.with_suggestion(error))?;
        let split = if self.split == Split::StreamK(None) {
            Split::StreamK(Some(self.compute_units()))
        } else {
            self.split
        };
        Ok(Self {
            tile: Some(tile.into()),
            waves: Some(mapping.waves),
            wave_grid: mapping.wave_grid.map(Into::into),
            instruction: mapping.instruction.map(Into::into),
            stages: mapping.stages,
            direct_to_lds: mapping.direct_to_lds,
            group_size: Some(self.group_size_or_default()),
            chiplets: Some(self.chiplets_or_default()),
            split,
            ..self.clone()
        })
    }

    pub(super) fn build(&self) -> Result<isa::Program, Error> {
        let (graph, _, mapping) = self.plan()?;
        graph.generate(self.target, &mapping, &self.options)
    }

    /// The graph, its tile, and the first number of waves that it can be mapped to.
    fn plan(&self) -> Result<(Graph, [u32; 3], Mapping), Error> {
        let tile = self.tile.map_or_else(|| self.default_tile(), |tile| tile.0);
        if self.scales.is_mx() && !tile[2].is_multiple_of(Self::MX_BLOCK) {
            return Err(Error::unsupported(format!(
                "a K step of {} is not whole blocks of {}",
                tile[2],
                Self::MX_BLOCK
            )));
        }
        let [rows, blocks] = Self::SCALE_BLOCKING.shape();
        let unit = [rows, rows, blocks * Self::MX_BLOCK];
        if self.scales == Scales::MxSwizzled
            && (0..3).any(|axis| !tile[axis].is_multiple_of(unit[axis]))
        {
            let [m, n, k] = unit;
            return Err(Error::unsupported(format!(
                "pre-swizzled scales need a tile that is a multiple of {m}x{n}x{k}"
            )));
        }
        let graph = self.graph(tile)?;
        let resolve = |waves| {
            let mapping = Mapping::new(waves)
                .with_wave_grid(self.wave_grid.map(|grid| grid.0))
                .with_instruction(self.instruction.map(|instruction| instruction.0))
                .with_stages(self.stages)
                .with_direct_to_lds(self.direct_to_lds);
            graph.resolve(self.target, &mapping)
        };
        let mapping = match self.asked_waves() {
            Some(waves) => resolve(waves),
            None => resolve(4).or_else(|error| {
                [8, 2, 1].into_iter().find_map(|waves| resolve(waves).ok()).ok_or(error)
            }),
        };
        mapping.map(|mapping| (graph, tile, mapping))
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
        let scale_block = if self.scales == Scales::MxSwizzled {
            Self::SCALE_BLOCKING.shape()[1] * Self::MX_BLOCK
        } else {
            1
        };
        deepest.max(scale_block)
    }
}
