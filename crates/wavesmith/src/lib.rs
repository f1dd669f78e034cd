//! Generates, verifies and launches AMD GPU kernels.
//!
//! ```
//! use wavesmith::{DataType, GemmProblem, GemmSpec, Kernel, Processor};
//!
//! let spec = GemmSpec::new(Processor::Gfx942, DataType::F16).with_tile([64, 64, 32]);
//! let kernel = Kernel::generate(spec)?;
//! assert!(kernel.assembly().contains("v_mfma"));
//! assert!(kernel.code_object().starts_with(b"\x7fELF"));
//!
//! // Runs the code object on the simulator, against a CPU reference.
//! let verification = kernel.verify(GemmProblem::new(70, 33, 100))?;
//! assert!(verification.passed(), "{verification}");
//! # Ok::<(), wavesmith::Error>(())
//! ```
//!
//! [`Simulator`] and [`LoadedKernel`] launch a kernel on your own data, and [`Settings`] reads spec
//! files. The crates that do the work are re-exported whole, and each is usable alone.

mod device;
mod error;
pub mod from_rocroller;
mod graph_settings;
mod kernel;
mod library;
mod simulator;
mod timing;
mod verification;

pub use code_object;
pub use codegen::{self, graph};
pub use device::{LoadedKernel, context_for};
pub use error::Error;
pub use gpu_arch::{self, DataType, Processor, Target};
pub use hip_launch::{self, Device, Hip, Stream};
pub use isa::{self, ArgValues};
pub use kernel::Kernel;
pub use kernels::{
    self, AttentionProblem, AttentionSpec, Capabilities, DecodeProblem, DecodeSpec, GemmProblem,
    GemmSpec, MoeProblem, MoeSpec, Problem, RmsNormSpec, RowsProblem, Settings, SoftmaxSpec, Spec,
    nearest,
};
pub use ldsmodel;
pub use library::{Choice, Library, LibraryError};
pub use regalloc;
pub use sched_observers;
pub use simulator::Simulator;
pub use tuner;
pub use verify::{self, Run, Unreached, Verification, VerifyOptions};
pub use wavesim;

/// Each page has an item of its own, so that a failing example is reported with its page and line.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/architecture.md")]
    struct Architecture;
    #[doc = include_str!("../../../docs/checking.md")]
    struct Checking;
    #[doc = include_str!("../../../docs/crates.md")]
    struct Crates;
    #[doc = include_str!("../../../docs/quantised.md")]
    struct Quantised;
    #[doc = include_str!("../../../docs/scheduling.md")]
    struct Scheduling;
}
