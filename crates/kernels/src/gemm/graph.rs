//! The GEMM as a kernel graph.

use crate::{Error, GemmSpec};

impl GemmSpec {
    /// This spec with every choice filled in.
    pub fn resolved(&self) -> Result<Self, Error> {
        self.validate().map(|()| self.clone())
    }

    /// The kernel's program.
    pub fn generate(&self) -> Result<isa::Program, Error> {
        self.validate()?;
        Err(Error::unsupported("this kernel has no graph yet"))
    }
}
