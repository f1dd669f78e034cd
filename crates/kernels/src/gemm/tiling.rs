//! Fills in the tile and waves of a request, and generates it.

use codegen::{Mapping, Plan, graph::Graph};
use isa::Program;

use crate::{Error, GemmSpec, Scales, Spec, Split, fields::require, spec::LaidOut};

/// Makes the graph of a kernel that is tiled as a GEMM is, for a tile and a number of waves. The
/// tile's M is that of each half.
pub(crate) type Describe<'a> = &'a dyn Fn(&GemmSpec, [u32; 3], u32) -> Result<Graph, Error>;

/// The GEMM itself.
pub(crate) const GEMM: Describe<'static> = &GemmSpec::graph;

impl GemmSpec {
    /// The kernel's program. If it cannot be built, the error names a nearby request that can.
    pub fn generate(&self) -> Result<Program, Error> {
        Ok(self.resolve_and_generate(GEMM)?.1)
    }

    /// As [`Self::generate`], but a refusal is quick, as it suggests nothing. For searches.
    pub fn try_generate(&self) -> Result<Program, Error> {
        self.try_generate_as(GEMM)
    }

    pub(crate) fn try_generate_as(&self, describe: Describe<'_>) -> Result<Program, Error> {
        self.validate()?;
        self.with_plan(describe, |_, plan| plan.generate(&self.options))
    }

    /// Whether the target has a way to do this, found without generating anything. The kernel may
    /// still prove too large for its registers.
    pub fn is_supported(&self) -> bool {
        self.validate().is_ok() && self.with_plan(GEMM, |_, _| Ok(())).is_ok()
    }

    /// This with every open choice filled in. It generates the same kernel.
    pub fn resolved(&self) -> Result<Self, Error> {
        self.planned(GEMM, |_, plan| Ok(self.as_planned(plan)))
    }

    pub(crate) fn resolve_and_generate(
        &self,
        describe: Describe<'_>,
    ) -> Result<(Self, Program), Error> {
        self.planned(describe, |_, plan| Ok((self.as_planned(plan), plan.generate(&self.options)?)))
    }

    /// `whole` makes the kernel's spec from the resolved GEMM's.
    pub(crate) fn lay_out(
        &self,
        describe: Describe<'_>,
        whole: impl Fn(Self) -> Spec,
    ) -> Result<LaidOut, Error> {
        self.planned(describe, |graph, plan| {
            let resolved = whole(self.as_planned(plan));
            Ok(LaidOut { resolved, graph: graph.clone(), mapping: plan.resolved() })
        })
    }

    /// [`Self::with_plan`] for a valid spec, with a suggestion if it is refused.
    fn planned<T>(
        &self,
        describe: Describe<'_>,
        then: impl Fn(&Graph, &Plan) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.validate()?;
        self.with_plan(describe, then).map_err(|error| self.with_suggestion(describe, error))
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

    /// What the scales and the weights' order need the tile's M, N and K to be multiples of.
    pub fn tile_granules(&self) -> [u32; 3] {
        let ([rows, blocks], [height, width]) = (Self::SCALE_BLOCKING.shape(), self.block_shape(0));
        let [m, n, k] = match self.scales {
            Scales::MxSwizzled => {
                [rows, if self.is_scaled(1) { rows } else { 1 }, blocks * Self::MX_BLOCK]
            }
            Scales::Mx => [1, 1, Self::MX_BLOCK],
            _ => [1; 3],
        };
        [m.max(height) * self.halves(), n, k.max(width)]
    }

    /// Whether a K step of `depth` is whole groups of the scales, or a whole share of one.
    pub fn suits_scales(&self, depth: u32) -> bool {
        let suits = |group: u32| depth.is_multiple_of(group) || group.is_multiple_of(depth);
        self.scales.depth().is_none_or(suits)
    }

    fn check_tile(&self, tile @ [_, _, depth]: [u32; 3]) -> Result<(), Error> {
        let (unit @ [m, n, k], group) = (self.tile_granules(), self.scales.depth().unwrap_or(1));
        require!(
            self.suits_scales(depth) && (!self.scales.is_mx() || depth >= group),
            "a K step of {depth} is not whole blocks of {group}{}",
            if self.scales.is_mx() { "" } else { ", nor does it divide one" }
        );
        let needs = match self.scales {
            Scales::MxSwizzled => "pre-swizzled scales need",
            _ if self.preshuffled => "pre-shuffled weights need",
            _ => "a gated product needs",
        };
        require!(
            (0..3).all(|axis| tile[axis].is_multiple_of(unit[axis])),
            "{needs} a tile that is a multiple of {m}x{n}x{k}"
        );
        Ok(())
    }

    pub(crate) fn tile_or_default(&self) -> [u32; 3] {
        self.tile.map_or_else(|| self.default_tile(), |tile| tile.0)
    }

    /// Plans the graph for the first number of waves that it can be mapped to.
    fn with_plan<T>(
        &self,
        describe: Describe<'_>,
        then: impl Fn(&Graph, &Plan) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let tile @ [m, n, k] = self.tile_or_default();
        self.check_tile(tile)?;
        let side = self.instruction.map_or(16, |instruction| instruction.0[0]);
        // It fails if there is no plan, and otherwise holds what `then` gives.
        let attempt = |waves| {
            let graph = describe(self, [m / self.halves(), n, k], waves)?;
            let mapping = Mapping::new(waves)
                .with_wave_grid(
                    self.wave_grid
                        .map(|grid| grid.0)
                        .or(self.unshared_weights(m, side, waves))
                        .or(self.unshared_tokens(tile, side, waves)),
                )
                .with_instruction(self.instruction.map(|instruction| instruction.0))
                .with_direct_to_lds(self.direct_to_lds);
            let staged = |stages| graph.plan(self.target, &mapping.with_stages(stages));
            let plan = match self.deep_stages(tile, waves).filter(|_| self.stages.is_none()) {
                Some(deep) => staged(Some(deep)).or_else(|_| staged(None)),
                None => staged(self.stages),
            };
            plan.map(|plan| then(&graph, &plan))
        };
        match self.asked_waves() {
            Some(waves) => attempt(waves)?,
            None => {
                let eight = self.prefers_eight_waves(tile).then(|| attempt(8));
                if let Some(Ok(Ok(done))) = eight {
                    return Ok(done);
                }
                attempt(4).or_else(|error| {
                    [8, 2, 1].into_iter().find_map(|waves| attempt(waves).ok()).ok_or(error)
                })?
            }
        }
    }

    /// Whether its tiles are meant to go from memory to LDS without passing through registers.
    pub fn loads_straight_to_lds(&self) -> bool {
        let mapping = Mapping::default().with_direct_to_lds(self.direct_to_lds);
        mapping.wants_direct_to_lds(self.target.processor())
    }

    /// The wave grid in which each wave has tokens of its own, if no other would fit. A gate that scales
    /// its sums keeps all its tokens in registers for the up projection, and eight waves have few if
    /// their tiles pass through registers too.
    fn unshared_tokens(
        &self,
        tile @ [m, n, _]: [u32; 3],
        side: u32,
        waves: u32,
    ) -> Option<[u32; 2]> {
        let limits = self.target.limits();
        let has_many_sums = 2 * m * n >= waves * limits.wave_size * limits.vgprs;
        let is_crowded = self.gated
            && self.scales_sums(tile)
            && waves > limits.simds
            && has_many_sums
            && !self.loads_straight_to_lds();
        (is_crowded && n.is_multiple_of(side.saturating_mul(waves))).then_some([1, waves])
    }

    /// The wave grid in which each wave has weights of its own, if those of a tile with `m` rows are
    /// meant to bypass LDS and can. An instruction takes `side` of them.
    pub fn unshared_weights(&self, m: u32, side: u32, waves: u32) -> Option<[u32; 2]> {
        let divides = m.is_multiple_of(side.saturating_mul(waves * self.halves()));
        (divides && (self.preshuffled || self.has_quantised_weights())).then_some([waves, 1])
    }
}
