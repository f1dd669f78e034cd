//! `wavesmith softmax` and `wavesmith rmsnorm`.

use anyhow::Result;
use wavesmith::{DataType, RowsProblem, Settings, Spec, kernels::Extents};

use crate::{
    generating::{Actions, Problems},
    output::Outcome,
    rocroller::Solution,
    spec::{SpecFlags, set},
    words::Switch,
};

/// Generate a softmax along each row of a matrix
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wavesmith softmax --arch gfx1201 --type f32 --cols 1024 -o out
  wavesmith softmax --type bf16 --cols 2048 --size 7x3001 --verify
  wavesmith softmax --type f32 --size 4x128256 --time")]
pub(crate) struct Softmax {
    #[command(flatten)]
    rows: Rows,
    /// Spread each row over many workgroups, in two launches [default: for a few long rows]
    #[arg(long, switch(), help_heading = PROBLEM)]
    spread: Option<bool>,
}

/// Generate an RMS norm along each row: y = x·weight / sqrt(mean(x²) + epsilon)
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wavesmith rmsnorm --arch gfx950 --type bf16 --cols 8192 -o out
  wavesmith rmsnorm --rows 5 --cols 1001 --epsilon 1e-5 --verify
  wavesmith rmsnorm --type bf16 --residual --type-y fp8 --size 8192x7168 --time")]
pub(crate) struct RmsNorm {
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    fusion: FusionFlags,
    /// What is added to the mean square
    #[arg(long, value_name = "X", default_value_t = 1e-6, allow_hyphen_values = true, help_heading = PROBLEM)]
    epsilon: f32,
    /// Elements from one row of the residual, and of the sum, to the next
    #[arg(long, value_name = "N", help_heading = PROBLEM)]
    ldr: Option<u32>,
}

const PROBLEM: &str = "Problem to verify, time or save (the kernel serves them all)";

/// The flags that shape any row kernel.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Kernel")]
pub(super) struct KernelFlags {
    /// The longest row that is kept in registers, and so read once [default: that of --size, or 4096]
    #[arg(long, value_name = "N")]
    cols: Option<u32>,
    /// The rows that a workgroup works on at once
    #[arg(long, value_name = "N")]
    tile_rows: Option<u32>,
}

impl KernelFlags {
    /// Applies the flags to `settings`. If nothing sets `cols`, it becomes the row length of
    /// `size`.
    pub(super) fn apply(&self, settings: &mut Settings, size: Option<Extents<2>>) -> Result<()> {
        let length = size.map(|size| size.0[1]).filter(|&length| length > 0);
        let cols = self.cols.or(length.filter(|_| !settings.is_set("cols")));
        set(settings, "cols", cols)?;
        set(settings, "tile_rows", self.tile_rows)
    }
}

/// What an RMS norm does besides.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Kernel")]
pub(super) struct FusionFlags {
    /// Normalise x + residual, and store that sum too
    #[arg(long, switch())]
    residual: Option<bool>,
    /// The type of y; fp8, bf8 and i8 come with a scale for each row [default: --type]
    #[arg(long, value_name = "TYPE")]
    type_y: Option<DataType>,
}

impl FusionFlags {
    pub(super) fn apply(&self, settings: &mut Settings) -> Result<()> {
        set(settings, "residual", self.residual)?;
        set(settings, "type_y", self.type_y)
    }
}

/// The problem that `--size` gives. Without that flag, it has `rows` rows of the spec's `cols`.
pub(super) fn problem(spec: &Spec, size: Option<Extents<2>>, rows: u32) -> RowsProblem {
    let cols = match spec {
        Spec::Softmax(spec) => spec.cols,
        Spec::RmsNorm(spec) => spec.cols,
        _ => unreachable!("the settings are those of a row kernel"),
    };
    let [rows, cols] = size.map_or([rows, cols], |size| size.0);
    RowsProblem::new(rows, cols)
}

/// Records in `problem` whether the kernel takes two launches for it, so that the summary says so.
pub(super) fn as_launched(spec: &Spec, problem: RowsProblem) -> RowsProblem {
    match spec {
        Spec::Softmax(spec) if spec.spreads(&problem) => problem.with_spread(true),
        _ => problem,
    }
}

#[derive(clap::Args)]
#[group(skip)]
struct Rows {
    #[command(flatten)]
    spec: SpecFlags,
    #[command(flatten)]
    kernel: KernelFlags,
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
    /// Let each output that has its input's type replace that input
    #[arg(long, help_heading = PROBLEM)]
    in_place: bool,
    /// The tiles of rows that each workgroup takes [default: 1 until the GPU is full]
    #[arg(long, value_name = "N", help_heading = PROBLEM)]
    turns: Option<u32>,
    #[command(flatten)]
    actions: Actions,
}

impl Rows {
    fn run(
        mut self,
        kernel: &str,
        fusion: &FusionFlags,
        finish: impl FnOnce(&mut RowsProblem),
    ) -> Result<Outcome> {
        // `--size` must not change the spec of loaded code, which was generated earlier.
        let size = self.size.filter(|_| !self.actions.loads());
        let own = |settings: &mut _| self.kernel.apply(settings, size).and(fusion.apply(settings));
        let generated = self.actions.generate(kernel, &mut self.spec, &Solution::default(), own)?;
        let mut checked = problem(generated.spec(), self.size, self.rows)
            .with_leading([self.ldx, self.ldy])
            .with_in_place(self.in_place);
        checked.turns = self.turns;
        finish(&mut checked);
        let problems = Problems {
            timed: as_launched(generated.spec(), checked.clone()).into(),
            checked: checked.into(),
            seed: self.spec.seed(),
        };
        self.actions.run(&generated, problems, Vec::new())
    }
}

pub(crate) fn softmax(Softmax { rows, spread }: Softmax) -> Result<Outcome> {
    rows.run("softmax", &FusionFlags::default(), |problem| problem.spread = spread)
}

pub(crate) fn rmsnorm(RmsNorm { rows, fusion, epsilon, ldr }: RmsNorm) -> Result<Outcome> {
    rows.run("rmsnorm", &fusion, |problem| {
        (problem.epsilon, problem.residual_leading) = (epsilon, ldr);
    })
}
