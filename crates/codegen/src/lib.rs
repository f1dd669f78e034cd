//! Kernel graphs lowered to scheduled AMDGPU machine code.

mod error;
mod expr;
pub mod graph;
mod mapping;
mod options;

pub use error::{Error, Resource, Result};
pub use mapping::Mapping;
pub use options::{Asserts, Cost, DebugWaits, DsObserver, Options, Scheduler};
