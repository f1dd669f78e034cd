//! A tiling that suits a problem, for a caller that cannot wait for a whole search.

use kernels::{AttentionProblem, AttentionSpec, GemmSpec, Problem, Routing, Scales, Spec, Split};

use crate::{
    Tuner, products, quick, search,
    space::{FEW_TOKENS, Space},
    trials::try_generate,
};

/// With a few tokens and this many weights, a plain GEMM's default tile is plainly wrong.
const MANY_WEIGHTS: u64 = 1 << 20;
/// A launch of no more multiply-adds than this is little but its overhead.
const LITTLE_WORK: u64 = 1 << 24;
/// The share of a whole search that is spent ahead of time.
const EFFORT: f64 = 0.5;

/// When a kernel is generated, which decides how [`Tuner::suit`] chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compilation {
    /// To be stored, and launched by other code on any problem. A product's tiling is searched for
    /// half as long as by [`Tuner::tune_any`]. Attention keeps its default. So does a plain GEMM,
    /// unless the problem is a few tokens times many weights.
    AheadOfTime,
    /// To be launched at once, by its launch rule. Arithmetic alone chooses, in well under a
    /// millisecond.
    JustInTime,
}

impl Tuner {
    /// Ways to fill in the tiling of `spec` for `problem`, the best first. Take the first that can be
    /// generated, or else `spec` itself. There is none if `spec` makes any choice of its tiling other
    /// than not to split K, or if its defaults suit the problem. Each kernel is still right at every size.
    pub fn suit(&self, spec: &Spec, problem: &Problem, compilation: Compilation) -> Vec<Spec> {
        match (spec, problem) {
            (Spec::Decode(decode), Problem::Decode(problem)) => {
                let suited = Spec::from(decode.clone().suited_to(problem));
                (suited != *spec).then_some(suited).into_iter().collect()
            }
            (Spec::Attention(attention), Problem::Attention(problem))
                if compilation == Compilation::JustInTime =>
            {
                fewer_waves(attention, problem)
            }
            _ => self.suit_product(spec, problem, compilation).unwrap_or_default(),
        }
    }

    fn suit_product(
        &self,
        spec: &Spec,
        problem: &Problem,
        compilation: Compilation,
    ) -> Option<Vec<Spec>> {
        let gemm = spec.gemm().filter(|gemm| !has_tiling(gemm) && gemm.validate().is_ok())?;
        let (products, is_gemm) = (products(spec, problem).ok()??, matches!(spec, Spec::Gemm(_)));
        if compilation == Compilation::JustInTime {
            let space = Space::new(&self.gpu, gemm, &products, is_gemm);
            return Some(quick::best(&space).map(|guess| guess.apply(spec, gemm)).collect());
        }
        let weights = u64::from(products.m) * u64::from(products.k);
        let is_skinny = products.n <= FEW_TOKENS && weights >= MANY_WEIGHTS;
        if is_gemm && is_plain(gemm) && !is_skinny {
            return None;
        }
        let space = Space::new(&self.gpu, gemm, &products, is_gemm);
        let is_uneven = matches!(problem, Problem::Moe(moe) if moe.routing != Routing::Even);
        // Timing would gain nothing on the one, and takes hundreds of workgroups for the other.
        if spec.work(problem) <= LITTLE_WORK && weights <= MANY_WEIGHTS || is_uneven {
            let mut guesses = quick::best(&space).map(|guess| guess.apply(spec, gemm));
            if let Some(built) = guesses.find(|spec| try_generate(spec).is_ok()) {
                return Some(vec![built]);
            }
        }
        let ranking = search::run(self, spec, problem, &space, EFFORT * search::BUDGET).ok()?;
        Some(ranking.candidates.into_iter().map(|candidate| candidate.spec).collect())
    }
}

fn has_tiling(spec: &GemmSpec) -> bool {
    let GemmSpec { tile, waves, wave_grid, instruction, stages, direct_to_lds, split, .. } = *spec;
    (tile, waves, wave_grid, instruction, stages, direct_to_lds)
        != (None, None, None, None, None, None)
        || !matches!(split, Split::None | Split::SplitK(1))
}

/// Whether it is a general-purpose product, and none that is made for a model's weights.
fn is_plain(spec: &GemmSpec) -> bool {
    let has_model_scales = matches!(spec.scales, Scales::RowCol | Scales::Block128);
    !(has_model_scales || spec.has_quantised_weights() || spec.preshuffled || spec.gated)
}

/// Attention's default suits long sequences. It would waste most of its tile on short ones, or leave
/// compute units idle.
fn fewer_waves(spec: &AttentionSpec, problem: &AttentionProblem) -> Vec<Spec> {
    let (sequences, queries) = match &problem.seqs {
        Some(all) => {
            let total: u64 = all.iter().copied().map(u64::from).sum();
            (all.len() as u64, total / all.len().max(1) as u64)
        }
        None => (problem.batch.into(), problem.seq_q.into()),
    };
    let tile = |waves: u32| u64::from(waves * spec.target.limits().wave_size / 2);
    let workgroups = queries.div_ceil(tile(8)).saturating_mul(sequences * u64::from(problem.heads));
    let is_idle = workgroups < spec.target.product().units.into();
    let is_open = spec.tile.is_none() && spec.waves.is_none();
    let suits = |&waves: &u32| is_open && (queries <= tile(waves) || waves == 4 && is_idle);
    [2, 4].into_iter().filter(suits).map(|waves| spec.clone().with_waves(waves).into()).collect()
}
