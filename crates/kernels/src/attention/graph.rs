//! Attention as a kernel graph.

use crate::{AttentionSpec, Error};

impl AttentionSpec {
    /// The kernel's program.
    pub fn generate(&self) -> Result<isa::Program, Error> {
        self.validate()?;
        Err(Error::unsupported("this kernel has no graph yet"))
    }
}
