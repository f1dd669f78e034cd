//! `wavesmith softmax` and `wavesmith rmsnorm`.

use anyhow::Result;
use wavesmith::{RowsProblem, Spec, kernels::Extents};

use crate::{
    generating::{Actions, Problems},
    output::Outcome,
    rocroller::Solution,
    spec::{SpecFlags, set},
};

/// Generate a softmax along each row of a matrix
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wavesmith softmax --arch gfx1201 --type f32 --cols 1024 -o out
  wavesmith softmax --type bf16 --cols 2048 --size 7x3001 --verify")]
pub(crate) struct Softmax {
    #[command(flatten)]
    rows: Rows,
}

/// Generate an RMS norm along each row: y = x·weight / sqrt(mean(x²) + epsilon)
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wavesmith rmsnorm --arch gfx950 --type bf16 --cols 8192 -o out
  wavesmith rmsnorm --rows 5 --cols 1001 --epsilon 1e-5 --verify")]
pub(crate) struct RmsNorm {
    #[command(flatten)]
    rows: Rows,
    /// What is added to the mean square
    #[arg(long, value_name = "X", default_value_t = 1e-6, help_heading = PROBLEM)]
    epsilon: f32,
}

const PROBLEM: &str = "Problem to verify, time or save (the kernel is the same for all)";

#[derive(clap::Args)]
#[group(skip)]
struct Rows {
    #[command(flatten)]
    spec: SpecFlags,
    /// The longest row that is kept in registers, and so read once [default: 4096]
    #[arg(long, value_name = "N")]
    cols: Option<u32>,
    /// Rows and their length [default: --rows by --cols]
    #[arg(long, value_name = "ROWSxCOLS", conflicts_with = "rows", help_heading = PROBLEM)]
    size: Option<Extents<2>>,
    /// How many rows there are
    #[arg(long, value_name = "N", default_value_t = 9, help_heading = PROBLEM)]
    rows: u32,
    /// Elements from one row of x to the next
    #[arg(long, value_name = "N", help_heading = PROBLEM)]
    ldx: Option<u32>,
    /// Elements from one row of y to the next
    #[arg(long, value_name = "N", help_heading = PROBLEM)]
    ldy: Option<u32>,
    #[command(flatten)]
    actions: Actions,
}

impl Rows {
    fn run(
        mut self,
        kernel: &str,
        finish: impl FnOnce(RowsProblem) -> RowsProblem,
    ) -> Result<Outcome> {
        let own = |settings: &mut _| set(settings, "cols", self.cols);
        let generated = self.actions.generate(kernel, &mut self.spec, &Solution::default(), own)?;
        let cols = match generated.spec() {
            Spec::Softmax(spec) => spec.cols,
            Spec::RmsNorm(spec) => spec.cols,
            _ => unreachable!("the settings are those of a row kernel"),
        };
        let [rows, cols] = self.size.map_or([self.rows, cols], |size| size.0);
        let problem = finish(RowsProblem::new(rows, cols).with_leading([self.ldx, self.ldy]));
        let problems = Problems {
            checked: problem.clone().into(),
            timed: problem.into(),
            seed: self.spec.seed(),
        };
        self.actions.run(&generated, problems, Vec::new())
    }
}

pub(crate) fn softmax(arguments: Softmax) -> Result<Outcome> {
    arguments.rows.run("softmax", |problem| problem)
}

pub(crate) fn rmsnorm(arguments: RmsNorm) -> Result<Outcome> {
    arguments.rows.run("rmsnorm", |problem| problem.with_epsilon(arguments.epsilon))
}
