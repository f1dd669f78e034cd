//! Which mixture of experts to generate.

use codegen::graph::Graph;
use gpu_arch::DataType;
use isa::Program;
use serde::{Deserialize, Serialize};

use super::graph::ROOMY_TILE;
use crate::{
    Epilogue, Error, GemmSpec, MoeProblem, Scales, Split,
    fields::{require, setters},
    spec::LaidOut,
};

/// A workgroup with fewer tokens than this shares its compute unit with others, and waits for memory.
/// Their loads hide its sorting of this many slots.
pub(super) const LONE_BLOCK: u32 = 64;
const HIDDEN_SLOTS: u32 = 1024;

/// One launch for all the experts of a layer. For each token, D is the sum over the router's choices
/// of the router's weight times that expert's product with the token.
///
/// ```
/// use gpu_arch::{DataType, Processor};
/// use kernels::{GemmSpec, MoeSpec};
///
/// // A layer's two products. The first leaves a result for each choice, which the second takes.
/// let gemm = GemmSpec::new(Processor::Gfx942, DataType::Bf16);
/// let up = MoeSpec::new(gemm.clone().with_gated(true)).with_combine(false);
/// let down = MoeSpec::new(gemm).with_gather(false);
/// assert!(up.validate().and(down.validate()).is_ok());
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MoeSpec {
    /// Each expert's product: its types, scales, epilogue and tiling. There is no C, and no split.
    #[serde(flatten)]
    pub gemm: GemmSpec,
    /// B has a column for each token. Otherwise it has one for each choice of each token.
    #[serde(default = "yes")]
    pub gather: bool,
    /// A token's results are weighted and added up. Otherwise D has a column for each choice.
    #[serde(default = "yes")]
    pub combine: bool,
}

fn yes() -> bool {
    true
}

impl MoeSpec {
    /// Experts that each compute `gemm`, with tokens gathered and results combined.
    pub fn new(gemm: GemmSpec) -> Self {
        Self { gemm, gather: true, combine: true }
    }

    setters! {
        with_gemm(gemm: GemmSpec) = gemm;
        with_gather(gather: bool) = gather;
        with_combine(combine: bool) = combine;
    }

    /// Refuses settings that are out of range or contradict each other, whatever the target.
    pub fn validate(&self) -> Result<(), Error> {
        let gemm = &self.gemm;
        gemm.validate()?;
        require!(
            gemm.layout.k_is_contiguous()[1],
            "tokens are gathered whole, so the layout must be TN or NN, not {}",
            gemm.layout
        );
        require!(
            matches!(gemm.split, Split::None | Split::SplitK(1)),
            "experts do not split K; use a smaller tile for more workgroups"
        );
        require!(
            gemm.scales != Scales::MxSwizzled || gemm.has_quantised_weights(),
            "the scales of gathered tokens cannot be pre-swizzled; use mx"
        );
        let epilogue = self.epilogue();
        require!(
            !epilogue.mentions("c") && !epilogue.mentions("beta"),
            "experts have no C, so their epilogue cannot use `c` or `beta`"
        );
        Ok(())
    }

    /// What each expert makes of its sums, before the router's weight is applied.
    pub fn epilogue(&self) -> Epilogue {
        if self.gemm.is_blas() { Epilogue::plain() } else { self.gemm.whole_epilogue() }
    }

    /// Whether `problem` is done sooner in two launches, with `phase` 1 and then 2. The first sorts the
    /// slots, which each workgroup would otherwise do for itself.
    pub fn sorts_first(&self, problem: &MoeProblem) -> bool {
        let ([_, block, _], slots) =
            (self.gemm.tile_or_default(), problem.tokens.saturating_mul(problem.top_k));
        (block >= LONE_BLOCK || slots > HIDDEN_SLOTS) && slots >= problem.experts
    }

    /// The GEMM with that epilogue.
    pub(super) fn expert(&self) -> GemmSpec {
        GemmSpec { epilogue: Some(self.epilogue()), ..self.gemm.clone() }
    }

    /// The type in which the epilogue is worked out and the results are added up.
    pub(super) fn arithmetic(&self) -> DataType {
        if self.gemm.accumulator() == DataType::F64 { DataType::F64 } else { DataType::F32 }
    }

    /// The type in which a choice's result waits for the token's others. As in a model's own code,
    /// that is D's if it has 16 bits.
    pub(super) fn partial_type(&self) -> DataType {
        if self.gemm.type_d.bits() == 16 { self.gemm.type_d } else { self.arithmetic() }
    }

    /// The GEMM, with each wave given tokens of its own if the request leaves that open and it is
    /// quicker. They then skip LDS, which halves the writes that hold a wave up, and leaves room
    /// there for a second workgroup.
    fn gridded(&self) -> GemmSpec {
        let (gemm, tile @ [m, n, k]) = (self.gemm.clone(), self.gemm.tile_or_default());
        let (processor, limits) = (gemm.target.processor(), gemm.target.limits());
        let side = gemm.instruction.map_or(16, |instruction| instruction.0[0]);
        let waves = gemm.waves.unwrap_or(limits.simds);
        let is_open = gemm.wave_grid.is_none() && waves == limits.simds;
        let is_plain =
            !gemm.preshuffled && !gemm.has_quantised_weights() && gemm.scales.depth().is_none();
        let writes_stall =
            processor.timings().lds_write_beside_matrix > 0 && !gemm.loads_straight_to_lds();
        let is_alone = 4 * (m + n) * k * gemm.type_b.bits() / 8 > limits.lds_bytes;
        let suits = m == n && m * n <= ROOMY_TILE && n.is_multiple_of(side.saturating_mul(waves));
        if is_open && is_plain && writes_stall && is_alone && suits {
            return gemm.with_tile(tile).with_wave_grid([1, waves]);
        }
        gemm
    }

    fn describe(&self, gemm: &GemmSpec, tile: [u32; 3], waves: u32) -> Result<Graph, Error> {
        self.clone().with_gemm(gemm.clone()).graph(tile, waves)
    }

    /// The kernel's program. A refusal is quick, as it suggests nothing. For searches.
    pub fn try_generate(&self) -> Result<Program, Error> {
        self.validate()?;
        self.gridded().try_generate_as(&|gemm, tile, waves| self.describe(gemm, tile, waves))
    }

    pub(crate) fn resolve_and_generate(&self) -> Result<(Self, Program), Error> {
        self.validate()?;
        let (gemm, program) = self
            .gridded()
            .resolve_and_generate(&|gemm, tile, waves| self.describe(gemm, tile, waves))?;
        Ok((self.clone().with_gemm(gemm), program))
    }

    pub(crate) fn lay_out(&self) -> Result<LaidOut, Error> {
        self.validate()?;
        let whole = |gemm| self.clone().with_gemm(gemm).into();
        self.gridded().lay_out(&|gemm, tile, waves| self.describe(gemm, tile, waves), whole)
    }
}
