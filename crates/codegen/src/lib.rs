//! Kernel graphs lowered to scheduled AMDGPU machine code.

mod context;
mod error;
mod expr;
pub mod graph;
mod layout;
mod lower;
mod mapping;
mod options;
mod passes;
mod schedule;
mod select;

pub use context::{
    BufferAccess, Cache, Condition, Context, Diagnostics, GlobalAccess, LdsAccess, Tag, Width,
};
pub use error::{Error, Resource, Result};
pub use mapping::Mapping;
pub use options::{Asserts, Cost, DebugWaits, DsObserver, Options, Scheduler};
pub use schedule::Weights;
