//! Softmax and RMS norm as kernel graphs.

use crate::{Error, RmsNormSpec, SoftmaxSpec};

impl SoftmaxSpec {
    /// The kernel's program.
    pub fn generate(&self) -> Result<isa::Program, Error> {
        self.validate()?;
        Err(Error::unsupported("this kernel has no graph yet"))
    }
}

impl RmsNormSpec {
    /// The kernel's program.
    pub fn generate(&self) -> Result<isa::Program, Error> {
        self.validate()?;
        Err(Error::unsupported("this kernel has no graph yet"))
    }
}
