//! Why a kernel could not be generated.

/// Why a kernel could not be generated. A search over kernels should skip the first two kinds and
/// stop on the third.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The target or the generator cannot do what was asked. The text says what can be done.
    #[error("{0}")]
    Unsupported(String),
    /// The kernel needs more of something than there is. The text says what, and by how much.
    #[error("{message}")]
    #[non_exhaustive]
    LimitExceeded {
        /// What ran out.
        resource: Resource,
        /// By how much, and what to do about it.
        message: String,
    },
    /// The code that emitted the instructions, or the scheduler itself, is at fault.
    #[error("bug in the kernel's generator: {0}")]
    Internal(String),
}

/// Something that a kernel can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// A register file.
    Registers(gpu_arch::RegisterFile),
    /// The workgroup's LDS.
    Lds,
    /// Work-items in a workgroup.
    WorkgroupSize,
    /// Instructions, labels or virtual registers in one kernel.
    KernelSize,
}

impl Error {
    /// A request that cannot be met.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::Unsupported(message.into())
    }

    /// A kernel that needs too much of `resource`.
    pub fn limit(resource: Resource, message: impl Into<String>) -> Self {
        Self::LimitExceeded { resource, message: message.into() }
    }

    /// A broken invariant.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::Internal(message.into())
    }
}

impl From<regalloc::LdsError> for Error {
    fn from(error: regalloc::LdsError) -> Self {
        match error {
            regalloc::LdsError::Exhausted { .. } => Self::limit(Resource::Lds, error.to_string()),
            _ => Self::internal(error.to_string()),
        }
    }
}

/// The result of a step of generation.
pub type Result<T, E = Error> = std::result::Result<T, E>;
