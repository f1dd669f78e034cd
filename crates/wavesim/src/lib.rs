//! Runs AMDGPU kernels on the CPU and finds the faults that hardware would show only now and then:
//! missing waits and wait states, races, uninitialised values and accesses out of bounds.
//!
//! ```
//! use wavesim::{Buffer, FindingKind, Kernel, Launch, Memory};
//!
//! let text = r#"
//!     .amdgcn_target "amdgcn-amd-amdhsa--gfx1201"
//!     count:
//!         s_load_b64 s[2:3], s[0:1], 0
//!         v_lshlrev_b32 v1, 2, v0
//!         global_store_b32 v1, v0, s[2:3]
//!         s_endpgm
//!     .amdhsa_kernel count
//!         .amdhsa_user_sgpr_kernarg_segment_ptr 1
//!         .amdhsa_next_free_vgpr 2
//!         .amdhsa_next_free_sgpr 4
//!     .end_amdhsa_kernel
//! "#;
//! let kernel = Kernel::new(&isa::parse(text)?.programs[0])?;
//! let mut memory = Memory::new();
//! let out = memory.allocate(Buffer::new("out", 128))?;
//! let arguments = out.to_le_bytes();
//! let report = Launch::new(&kernel, [1, 1, 1], &arguments).workgroup([32, 1, 1]).run(&mut memory)?;
//!
//! // The result is right, but only by luck: nothing waits for the pointer to arrive.
//! let mut last = [0; 4];
//! memory.read(out + 124, &mut last)?;
//! assert_eq!(u32::from_le_bytes(last), 31);
//! assert_eq!(report.findings[0].kind, FindingKind::PendingRegister);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Case`] is a launch stored as a folder, and [`timing`] estimates a launch's cycles.

mod abi;
mod action;
mod alu;
mod case;
mod checks;
mod error;
mod finding;
mod kernel;
mod lanes;
mod launch;
mod link;
mod matrix;
mod memory;
mod operands;
mod registers;
mod schedule;
pub mod timing;
mod transfer;
mod wave;
mod workgroup;

pub use case::{Bounds, Case, CaseArg, CaseError, Comparison, Mismatch, Prepared};
pub use error::SimError;
pub use finding::{Finding, FindingKind, Report, Site};
pub use kernel::Kernel;
pub use launch::{Launch, Order, Soffset, Tracer};
pub use memory::{Buffer, Memory};
