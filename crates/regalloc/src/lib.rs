//! Register and LDS allocators for AMD GPU kernels.
//!
//! A [`RegisterAllocator`] manages one register file. It is a small value without heap storage,
//! so a scheduler can copy it to try several placements and then throw the copy away.
//!
//! ```
//! use gpu_arch::{Processor, RegisterFile};
//! use regalloc::{AllocationOptions, RegisterAllocator};
//!
//! let limits = Processor::Gfx942.limits();
//! let mut sgprs = RegisterAllocator::new(RegisterFile::Scalar, limits.sgprs);
//! let counter = sgprs.allocate(1, AllocationOptions::new())?;
//! let descriptor = sgprs.allocate(4, AllocationOptions::natural(limits, RegisterFile::Scalar, 4))?;
//! assert_eq!((counter.first(), descriptor.first()), (0, 4));
//!
//! sgprs.free(&descriptor);
//! assert_eq!((sgprs.free_count(), sgprs.high_water_mark()), (101, 8));
//! # Ok::<(), regalloc::AllocationError>(())
//! ```

mod lds;
mod options;
mod registers;
mod set;

pub use lds::{LdsAllocation, LdsAllocator, LdsError};
pub use options::{AllocationOptions, Strategy};
pub use registers::{Allocation, AllocationError, RegisterAllocator};
pub use set::RegisterSet;
