//! A kernel in the timing model.

use kernels::{Data, Problem};
use wavesim::{Launch, timing::Timing};

use crate::{Error, Kernel, Simulator, verify::Staged};

impl Kernel {
    /// The simulated time of the compute unit that gets the first workgroup of `problem`.
    /// Instructions are numbered as in the [`expanded`](isa::Program::expanded) program.
    pub fn time(&self, problem: impl Into<Problem>) -> Result<Timing, Error> {
        let trial = self.spec_for_reference()?.trial(&problem.into(), Data::Unset, 0)?;
        let (mut simulator, code) = (Simulator::new(), wavesim::Kernel::new(self.program())?);
        let packed = Staged::new(&mut simulator, self, &trial, false)?.packed;
        if packed.grid.contains(&0) {
            return Err(Error::unsupported("the problem is empty, so there is nothing to time"));
        }
        let launch = Launch::new(&code, packed.grid, &packed.kernarg).workgroup(packed.workgroup);
        Ok(launch.time(&mut simulator.memory)?)
    }
}
