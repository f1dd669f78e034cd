//! The GEMM as a kernel graph.

use crate::{Error, GemmSpec};

impl GemmSpec {
    /// The kernel's program.
    pub fn generate(&self) -> Result<isa::Program, Error> {
        self.validate()?;
        Err(Error::unsupported("this kernel has no graph yet"))
    }
}
