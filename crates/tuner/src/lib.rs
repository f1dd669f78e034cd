//! Chooses a kernel's tile, waves and other open choices for one problem on one GPU, and the best of a
//! library's kernels for any problem.
//!
//! ```
//! use gpu_arch::{DataType, Product};
//! use kernels::{GemmProblem, GemmSpec};
//! use tuner::Tuner;
//!
//! let gpu = Product::named("MI300X").unwrap();
//! // What the spec pins is kept. The rest is searched.
//! let spec = GemmSpec::new(gpu.processor, DataType::F16).with_tile([32, 32, 32]).with_stages(2);
//! let ranking = Tuner::new(gpu).tune(&spec, &GemmProblem::new(32, 256, 16384))?;
//!
//! // Eight tiles would leave most of the 304 compute units idle, so K is split.
//! assert!(ranking.best().workgroups > 8);
//! # Ok::<(), tuner::Error>(())
//! ```
//!
//! Every figure is an estimate from the timing model.

mod candidates;
mod guess;
mod launch;
mod others;
mod pace;
mod probe;
mod quick;
mod ranking;
mod search;
mod select;
mod space;
mod suit;
mod trials;

use gpu_arch::{Processor, Product};
use kernels::{GemmProblem, GemmSpec, Problem, Routing, Spec};
pub use launch::{Samples, Simulated};
pub use pace::Pace;
pub use ranking::{Candidate, Ranking};
pub use select::{Selection, Selector};
pub use suit::Compilation;
pub use wavesim::timing::Limit;
use wavesim::timing::{Gpu, TimingError};

/// Why no kernel could be chosen.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The spec is for another processor than the GPU has.
    #[error("the {gpu} is no {processor}; name a GPU of the spec's target")]
    WrongGpu {
        /// The GPU's name.
        gpu: &'static str,
        /// The spec's processor.
        processor: Processor,
    },
    /// A size is zero, or too large for a kernel argument.
    #[error("M, N, K and the batch must each be from 1 to 2^31 - 1")]
    Size,
    /// No kernel can be generated for the spec.
    #[error(transparent)]
    Generate(#[from] kernels::Error),
    /// No kernel can be launched on the problem.
    #[error(transparent)]
    Launch(#[from] isa::LaunchError),
    /// A kernel was generated, but the simulator could not time it.
    #[error(transparent)]
    Timing(Box<TimingError>),
}

impl From<TimingError> for Error {
    fn from(error: TimingError) -> Self {
        Self::Timing(error.into())
    }
}

impl Error {
    /// Whether it rules out one candidate, rather than showing a fault.
    fn is_refusal(&self) -> bool {
        match self {
            Self::Generate(kernels::Error::Internal(_)) => false,
            Self::Timing(error) => matches!(**error, TimingError::TooLong(_)),
            _ => true,
        }
    }
}

/// Searches kernel choices for problems on one GPU.
#[derive(Clone, Copy, Debug)]
pub struct Tuner {
    gpu: Gpu,
    exhaustive: bool,
}

impl Tuner {
    /// A tuner for `gpu`, at the clock that its power limit leaves each kernel.
    pub fn new(gpu: &'static Product) -> Self {
        Self { gpu: Gpu::new(gpu), exhaustive: false }
    }

    /// Assumes this shader clock instead.
    #[must_use]
    pub fn with_clock_mhz(mut self, clock_mhz: std::num::NonZeroU32) -> Self {
        self.gpu.clock_mhz = Some(clock_mhz);
        self
    }

    /// Whether to time every candidate that has a chance, rather than the most promising few.
    #[must_use]
    pub fn with_exhaustive(self, exhaustive: bool) -> Self {
        Self { exhaustive, ..self }
    }

    /// The fastest ways to fill in the open choices of `spec` for `problem`. It uses every core.
    pub fn tune(&self, spec: &GemmSpec, problem: &GemmProblem) -> Result<Ranking, Error> {
        let ranking = self.tune_any(&spec.clone().into(), &problem.clone().into())?;
        Ok(ranking.map(|spec| match spec {
            Spec::Gemm(spec) => spec,
            _ => unreachable!("a GEMM's candidates are GEMMs"),
        }))
    }

    /// [`Self::tune`] for any built-in kernel.
    pub fn tune_any(&self, spec: &Spec, problem: &Problem) -> Result<Ranking<Spec>, Error> {
        let (gpu, processor) = (self.gpu.product, spec.target().processor());
        let target = spec.target().with_product(gpu);
        let spec =
            spec.clone().with_target(target.ok_or(Error::WrongGpu { gpu: gpu.name, processor })?);
        let (Some(gemm), Some(products)) = (spec.gemm(), products(&spec, problem)?) else {
            return others::run(self, &spec, problem);
        };
        let space = space::Space::new(&self.gpu, gemm, &products, matches!(spec, Spec::Gemm(_)));
        match problem {
            Problem::Moe(moe) if moe.routing == Routing::Random && !self.exhaustive => {
                search::run_as_if_even(self, &spec, moe, &space)
            }
            _ => search::run(self, &spec, problem, &space, search::BUDGET),
        }
    }
}

/// `problem` as a batch of matrix products, if `spec` is a GEMM or a mixture of experts.
fn products(spec: &Spec, problem: &Problem) -> Result<Option<GemmProblem>, Error> {
    let products = match (spec, problem) {
        (Spec::Gemm(_), Problem::Gemm(problem)) => problem.clone(),
        (Spec::Moe(moe), Problem::Moe(problem)) => {
            moe.validate()?;
            let mut batch = problem.as_batch();
            // A tile that the mean would just fill is too small for half of the experts.
            if problem.routing != Routing::Even {
                batch.n = batch.n.saturating_add(batch.n.isqrt()).min(problem.tokens.max(batch.n));
            }
            batch
        }
        _ => return Ok(None),
    };
    let sizes = [products.m, products.n, products.k, products.batch];
    if !sizes.iter().all(|size| (1..=i32::MAX as u32).contains(size)) {
        return Err(Error::Size);
    }
    Ok(Some(products))
}
