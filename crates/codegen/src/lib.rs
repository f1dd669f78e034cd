//! Kernel graphs lowered to scheduled AMDGPU machine code.

mod error;
mod options;

pub use error::{Error, Resource, Result};
pub use options::{Asserts, Cost, DebugWaits, DsObserver, Options, Scheduler};
