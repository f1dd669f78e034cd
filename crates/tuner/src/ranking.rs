//! The tuner's answer.

use kernels::GemmSpec;
use serde::Serialize;
use wavesim::timing::Limit;

/// One kernel, and its estimated speed on the problem.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Candidate<S = GemmSpec> {
    /// The spec, with the searched choices filled in.
    pub spec: S,
    /// The time of its launch.
    pub microseconds: f64,
    /// The problem's operations over that time.
    pub tflops: f64,
    /// The shader clock under its load.
    pub clock_mhz: u32,
    /// The share of the matrix unit's peak rate in its main loop: 0 to 1.
    pub mfma_busy: f64,
    /// Workgroups in its grid.
    pub workgroups: u64,
    /// What holds it back.
    pub limit: Limit,
}

/// The fastest kernels for a problem.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ranking<S = GemmSpec> {
    pub(crate) candidates: Vec<Candidate<S>>,
    pub(crate) considered: usize,
    pub(crate) timed: usize,
}

impl<S> Ranking<S> {
    pub(crate) fn map<T>(self, convert: impl Fn(S) -> T) -> Ranking<T> {
        let candidate = |it: Candidate<S>| {
            let Candidate { spec, microseconds, tflops, clock_mhz, mfma_busy, workgroups, limit } =
                it;
            let spec = convert(spec);
            Candidate { spec, microseconds, tflops, clock_mhz, mfma_busy, workgroups, limit }
        };
        let Self { candidates, considered, timed } = self;
        Ranking { candidates: candidates.into_iter().map(candidate).collect(), considered, timed }
    }

    /// The fastest.
    pub fn best(&self) -> &Candidate<S> {
        &self.candidates[0]
    }

    /// The few fastest, in order. Each has been generated, and its launch rule accepts the problem.
    pub fn candidates(&self) -> &[Candidate<S>] {
        &self.candidates
    }

    /// How many kernels were considered.
    pub fn considered(&self) -> usize {
        self.considered
    }

    /// How many of them were generated and timed.
    pub fn timed(&self) -> usize {
        self.timed
    }
}
