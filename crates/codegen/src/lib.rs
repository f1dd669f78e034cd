//! Kernel graphs lowered to scheduled AMDGPU machine code.
//!
//! ```
//! use codegen::{Mapping, Options, graph::Builder};
//! use gpu_arch::{DataType, Processor};
//!
//! // y = 2x, with 1,024 elements to a workgroup and any length.
//! let kernel = Builder::new("double");
//! let length = kernel.size("length");
//! let [x, y] = ["x", "y"].map(|name| kernel.pointer(name, DataType::F32).row(length));
//! let [block, ..] = kernel.grid(length.div_ceil(1024), 1, 1);
//! y.store((0, block * 1024), 2.0 * x.load((0, block * 1024), [1, 1024]));
//!
//! let program = kernel.finish()?.generate(Processor::Gfx942, &Mapping::new(4), &Options::default())?;
//! assert!(program.to_string().contains("buffer_store_dwordx4"));
//! # Ok::<(), codegen::Error>(())
//! ```
//!
//! The [`graph`] module describes kernels as operations on tiles. [`Context`] builds them
//! instruction by instruction; graphs become instructions through it too.

mod context;
mod emit;
mod error;
mod expr;
pub mod graph;
mod layout;
mod mapping;
mod options;
mod pipeline;
mod plan;
mod schedule;
mod select;
mod tile;

pub use context::{
    BufferAccess, Cache, Condition, Context, Diagnostics, GlobalAccess, LdsAccess, Tag, Width,
};
pub use error::{Error, Resource, Result};
pub use mapping::Mapping;
pub use options::{Asserts, Cost, DebugWaits, DsObserver, Options, Scheduler};
#[doc(hidden)]
pub use plan::run_pass;
pub use plan::{Listing, Plan};
pub use schedule::Weights;
