//! A kernel's verification, which the `verify` crate does.

use std::time::Duration;

use codegen::graph::{Arguments, Graph};
use hip_launch::Device;
use kernels::Problem;
use verify::{Verification, VerifyOptions};
use wavesim::Case;

use crate::{Error, Kernel};

impl Kernel {
    /// Runs the code object on the simulator with every check on, and compares with the reference.
    /// [`Subject::verify`](verify::Subject::verify) has the details.
    pub fn verify(&self, problem: impl Into<Problem>) -> Result<Verification, Error> {
        self.verify_with(problem, &VerifyOptions::default())
    }

    /// [`Self::verify`], with another seed or on chosen workgroups.
    pub fn verify_with(
        &self,
        problem: impl Into<Problem>,
        options: &VerifyOptions,
    ) -> Result<Verification, Error> {
        Ok(self.subject().verify(&problem.into(), options)?)
    }

    /// [`Self::verify`] on small problems that together reach every path of the kernel.
    pub fn verify_all_paths(&self, options: &VerifyOptions) -> Result<Verification, Error> {
        Ok(self.subject().verify_all_paths(options)?)
    }

    /// Runs the code object on the simulator, and compares every buffer with what
    /// [`Graph::interpret`] leaves in it. The interpreter derives each element's tolerance.
    pub fn verify_against(
        &self,
        graph: &Graph,
        arguments: &Arguments,
    ) -> Result<Verification, Error> {
        Ok(self.subject().verify_against(graph, arguments)?)
    }

    /// Whether the CPU reference is quick enough for [`Self::verify`] and [`Self::verify_on`].
    pub fn can_verify(&self, problem: &Problem) -> bool {
        self.subject().can_verify(problem)
    }

    /// [`Self::verify`] on a GPU, without the simulator's checks.
    pub fn verify_on(
        &self,
        device: &Device,
        problem: impl Into<Problem>,
        seed: u64,
    ) -> Result<Verification, Error> {
        Ok(self.subject().verify_on(device, &problem.into(), seed)?)
    }

    /// The mean time of back-to-back launches on random data, after a warm-up, by HIP's events.
    pub fn time_on(
        &self,
        device: &Device,
        problem: impl Into<Problem>,
        seed: u64,
    ) -> Result<Duration, Error> {
        Ok(self.subject().time_on(device, &problem.into(), seed)?)
    }

    /// A case for `wavesmith run`, with seeded inputs for `problem` and the expected output.
    pub fn case(&self, problem: impl Into<Problem>, seed: u64) -> Result<Case, Error> {
        Ok(self.subject().case(&problem.into(), seed)?)
    }
}
