//! Chooses a GEMM's tile, waves, instruction, pipeline depth and split for one problem on one GPU.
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

mod bound;
mod clock;
mod estimate;
mod probe;
mod ranking;
mod search;
mod space;

use gpu_arch::{Processor, Product};
use kernels::{GemmProblem, GemmSpec};
pub use ranking::{Candidate, Limit, Ranking};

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
    #[error("cannot time a {tile} tile on {waves} waves: {source}")]
    Timing {
        /// The kernel's tile.
        tile: kernels::Extents<3>,
        /// Its waves.
        waves: u32,
        /// What went wrong.
        source: Box<wavesim::timing::TimingError>,
    },
}

impl Error {
    /// Whether it rules out one candidate, rather than showing a fault.
    fn is_refusal(&self) -> bool {
        !matches!(self, Self::Generate(kernels::Error::Internal(_)) | Self::Timing { .. })
    }
}

/// Searches kernel choices for problems on one GPU.
#[derive(Clone, Copy, Debug)]
pub struct Tuner {
    gpu: &'static Product,
    clock_mhz: u32,
    exhaustive: bool,
}

impl Tuner {
    /// A tuner for `gpu`, at the clock that it is known to sustain in a large GEMM.
    pub fn new(gpu: &'static Product) -> Self {
        Self { gpu, clock_mhz: clock::sustained_mhz(gpu), exhaustive: false }
    }

    /// Assumes this shader clock instead.
    #[must_use]
    pub fn with_clock_mhz(self, clock_mhz: std::num::NonZeroU32) -> Self {
        Self { clock_mhz: clock_mhz.get(), ..self }
    }

    /// Whether to time every candidate, rather than the few that pruning leaves.
    #[must_use]
    pub fn with_exhaustive(self, exhaustive: bool) -> Self {
        Self { exhaustive, ..self }
    }

    /// The fastest ways to fill in the open choices of `spec` for `problem`. It uses every core.
    pub fn tune(&self, spec: &GemmSpec, problem: &GemmProblem) -> Result<Ranking, Error> {
        let processor = spec.target.processor();
        if processor != self.gpu.processor {
            return Err(Error::WrongGpu { gpu: self.gpu.name, processor });
        }
        let sizes = [problem.m, problem.n, problem.k, problem.batch];
        if !sizes.iter().all(|size| (1..=i32::MAX as u32).contains(size)) {
            return Err(Error::Size);
        }
        let mut spec = spec.clone();
        spec.target = spec.target.with_product(self.gpu).expect("the processors agree");
        let spec = &spec;
        search::run(
            &Task { gpu: self.gpu, clock_mhz: self.clock_mhz, spec, problem },
            self.exhaustive,
        )
    }
}

/// One call of [`Tuner::tune`].
struct Task<'a> {
    gpu: &'static Product,
    clock_mhz: u32,
    spec: &'a GemmSpec,
    problem: &'a GemmProblem,
}
