//! Generates, verifies and launches AMD GPU kernels.

pub use code_object;
pub use codegen;
pub use gpu_arch;
pub use hip_launch;
pub use isa;
pub use kernels;
pub use ldsmodel;
pub use regalloc;
pub use sched_observers;
pub use tuner;
pub use wavesim;
