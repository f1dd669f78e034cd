//! Why a kernel could not be run.

use gpu_arch::Processor;

use crate::Site;

/// A launch that the simulator refuses or cannot finish. Faults of the kernel are
/// [`Finding`](crate::Finding)s instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SimError {
    /// A wave reached an instruction, or a form of one, that is not implemented.
    #[error("{site}: the simulator does not implement this instruction for {processor}")]
    Unsupported {
        /// The instruction.
        site: Box<Site>,
        /// The processor simulated.
        processor: Processor,
    },
    /// The program is a bare fragment.
    #[error("the program has no kernel descriptor; add an `.amdhsa_kernel` block to run it")]
    NoDescriptor,
    /// A branch names a label that the kernel does not define.
    #[error("{0}: the branch target is not in this kernel")]
    UnknownLabel(Box<Site>),
    /// The code cannot be laid out, so its addresses cannot be followed.
    #[error("{0}")]
    Layout(String),
    /// A kernel that preloads arguments has no instruction where it would start.
    #[error(
        "a kernel that preloads arguments starts at byte 256, where this one has no instruction; begin it with code that loads them, a branch and `.p2align 8`"
    )]
    NoPreloadedEntry,
    /// The workgroup's size is not one that the kernel allows.
    #[error("a workgroup of {given:?} threads does not suit this kernel, which takes {allowed}")]
    WorkgroupSize {
        /// The size asked for.
        given: [u32; 3],
        /// What the kernel's metadata allows.
        allowed: String,
    },
    /// Static and dynamic LDS together exceed the processor's.
    #[error("the launch needs {needed} bytes of LDS, but a workgroup has at most {limit}")]
    TooMuchLds {
        /// Static plus dynamic bytes.
        needed: u64,
        /// The processor's limit.
        limit: u32,
    },
    /// The kernel declares more scratch memory or arguments than the simulator provides.
    #[error("the kernel declares {needed} bytes of {what}, but the simulator provides {limit}")]
    SegmentTooLarge {
        /// The segment.
        what: &'static str,
        /// The bytes declared.
        needed: u64,
        /// The limit.
        limit: u64,
    },
    /// The grid is too large to run whole.
    #[error(
        "a grid of {0:?} has more than {MAX_WORKGROUPS} workgroups; choose some of them to run"
    )]
    TooManyWorkgroups([u32; 3]),
    /// A chosen workgroup is not in the grid.
    #[error("workgroup {workgroup:?} is outside the grid of {grid:?}")]
    OutsideGrid {
        /// The workgroup chosen.
        workgroup: [u32; 3],
        /// The grid.
        grid: [u32; 3],
    },
    /// The buffers together do not fit the address space.
    #[error("buffer `{0}` does not fit in the 47-bit address space")]
    AddressSpace(String),
    /// The host read or wrote outside every buffer.
    #[error("{bytes} bytes at {address:#x} are not within one buffer")]
    OutsideBuffers {
        /// The first byte.
        address: u64,
        /// The length.
        bytes: usize,
    },
}

/// The most workgroups that one launch runs.
pub(crate) const MAX_WORKGROUPS: usize = 1 << 22;
