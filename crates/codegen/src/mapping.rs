//! How a graph is laid onto waves and the matrix unit.

use gpu_arch::Processor;

/// Choices that change how fast a graph runs, never what it computes. Those left as `None` get a
/// default that suits the graph and the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// Waves in a workgroup.
    pub waves: u32,
    /// Waves along the rows and the columns of each matrix product that is not batched.
    pub wave_grid: Option<[u32; 2]>,
    /// M, N and K of the matrix instruction.
    pub instruction: Option<[u32; 3]>,
    /// How many iterations ahead a loop asks for its tiles.
    pub stages: Option<u32>,
    /// Whether those tiles go to LDS without passing through registers.
    pub direct_to_lds: Option<bool>,
    /// Whether a factor that no two waves share may go from memory to registers without LDS.
    pub bypass_lds: Option<bool>,
}

impl Mapping {
    /// Workgroups of `waves` waves, and defaults for the rest.
    pub const fn new(waves: u32) -> Self {
        Self {
            waves,
            wave_grid: None,
            instruction: None,
            stages: None,
            direct_to_lds: None,
            bypass_lds: None,
        }
    }

    /// Sets [`Self::wave_grid`].
    #[must_use]
    pub fn with_wave_grid(self, wave_grid: impl Into<Option<[u32; 2]>>) -> Self {
        Self { wave_grid: wave_grid.into(), ..self }
    }

    /// Sets [`Self::instruction`].
    #[must_use]
    pub fn with_instruction(self, instruction: impl Into<Option<[u32; 3]>>) -> Self {
        Self { instruction: instruction.into(), ..self }
    }

    /// Sets [`Self::stages`].
    #[must_use]
    pub fn with_stages(self, stages: impl Into<Option<u32>>) -> Self {
        Self { stages: stages.into(), ..self }
    }

    /// Sets [`Self::direct_to_lds`].
    #[must_use]
    pub fn with_direct_to_lds(self, direct_to_lds: impl Into<Option<bool>>) -> Self {
        Self { direct_to_lds: direct_to_lds.into(), ..self }
    }

    /// Sets [`Self::bypass_lds`].
    #[must_use]
    pub fn with_bypass_lds(self, bypass_lds: impl Into<Option<bool>>) -> Self {
        Self { bypass_lds: bypass_lds.into(), ..self }
    }

    /// [`Self::direct_to_lds`], or else its default on `processor`.
    pub fn wants_direct_to_lds(&self, processor: Processor) -> bool {
        self.direct_to_lds.unwrap_or(processor.wide_direct_to_lds().is_some())
    }
}

impl Default for Mapping {
    /// Four waves: one on each SIMD.
    fn default() -> Self {
        Self::new(4)
    }
}
