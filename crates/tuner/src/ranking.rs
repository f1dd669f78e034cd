//! The tuner's answer.

use kernels::GemmSpec;
use serde::Serialize;

/// What holds a kernel back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The busiest compute unit.
    Compute,
    /// The bandwidth of memory.
    Memory,
}

/// One kernel, and its estimated speed on the problem.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The spec, with the searched choices filled in.
    pub spec: GemmSpec,
    /// Its time, without that of the launch.
    pub microseconds: f64,
    /// The problem's operations over that time.
    pub tflops: f64,
    /// The clock assumed for it, which is lower for 32x32 instructions.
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
pub struct Ranking {
    pub(crate) candidates: Vec<Candidate>,
    pub(crate) considered: usize,
    pub(crate) timed: usize,
}

impl Ranking {
    /// The fastest.
    pub fn best(&self) -> &Candidate {
        &self.candidates[0]
    }

    /// The few fastest, in order. Each has been generated, and its launch rule accepts the problem.
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    /// How many kernels were considered, each with every split.
    pub fn considered(&self) -> usize {
        self.considered
    }

    /// How many of them were generated and timed.
    pub fn timed(&self) -> usize {
        self.timed
    }
}
