//! `wavesmith attention`.

use anyhow::Result;
use wavesmith::{AttentionProblem, Problem, Settings, kernels::Extents};

use crate::{
    generating::{Actions, Problems},
    output::Outcome,
    rocroller::Solution,
    spec::{SpecFlags, set},
    words::Switch,
};

const EXAMPLES: &str = "\
Examples:
  wavesmith attention --arch gfx942 --type f16 --head-dim 128 -o out
  wavesmith attention --type bf16 --head-dim 64 --causal --heads 4 --kv-heads 2 --seq 200 --verify";

/// Generate flash attention, forward: O = softmax(scale·Q·Kᵀ)·V
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub(crate) struct Arguments {
    #[command(flatten)]
    spec: SpecFlags,
    #[command(flatten)]
    kernel: KernelFlags,
    #[command(flatten)]
    problem: ProblemFlags,
    #[command(flatten)]
    actions: Actions,
}

#[derive(clap::Args)]
pub(super) struct KernelFlags {
    /// Elements in one head's vector: 64 or 128 [default: 128]
    #[arg(long, value_name = "N")]
    head_dim: Option<u32>,
    /// Let each query see only the keys up to its own, counting from the end
    #[arg(long, switch())]
    causal: Option<bool>,
    /// Queries in a workgroup, and keys in one trip of its loop
    #[arg(long, value_name = "QxK")]
    tile: Option<Extents<2>>,
}

impl KernelFlags {
    pub(super) fn apply(&self, settings: &mut Settings) -> Result<()> {
        set(settings, "head_dim", self.head_dim)?;
        set(settings, "causal", self.causal)?;
        set(settings, "tile", self.tile)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Problem to verify, time or save (the kernel is the same for all)")]
pub(super) struct ProblemFlags {
    /// Independent sequences
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: u32,
    /// Heads of Q and O
    #[arg(long, value_name = "N", default_value_t = 2)]
    heads: u32,
    /// Heads of K and V [default: --heads]
    #[arg(long, value_name = "N")]
    kv_heads: Option<u32>,
    /// Queries in a sequence [default: 333, or 4096 to time]
    #[arg(long, alias = "seq-q", value_name = "N")]
    seq: Option<u32>,
    /// Keys in a sequence [default: --seq]
    #[arg(long, value_name = "N")]
    seq_k: Option<u32>,
    /// The factor of the scores [default: 1/sqrt(head size)]
    #[arg(long, value_name = "X")]
    scale: Option<f32>,
}

impl ProblemFlags {
    fn problem(&self, default_seq: u32) -> Problem {
        let Self { batch, heads, kv_heads, seq, seq_k, scale } = *self;
        let seq = seq.unwrap_or(default_seq);
        let mut problem = AttentionProblem::new(heads, seq)
            .with_batch(batch)
            .with_kv_heads(kv_heads.unwrap_or(heads.max(1)))
            .with_seq_k(seq_k.unwrap_or(seq));
        problem.scale = scale;
        problem.into()
    }

    pub(super) fn timed(&self) -> Problem {
        self.problem(4096)
    }
}

pub(crate) fn run(mut arguments: Arguments) -> Result<Outcome> {
    let own = |settings: &mut _| arguments.kernel.apply(settings);
    let generated =
        arguments.actions.generate("attention", &mut arguments.spec, &Solution::default(), own)?;
    let flags = &arguments.problem;
    let problems =
        Problems { checked: flags.problem(333), timed: flags.timed(), seed: arguments.spec.seed() };
    arguments.actions.run(&generated, problems, Vec::new())
}
