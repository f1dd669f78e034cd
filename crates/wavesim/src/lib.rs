//! Runs AMDGPU kernels on the CPU and finds the faults that hardware would show only now and then:
//! missing waits and wait states, races, uninitialised values and accesses out of bounds.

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
mod matrix;
mod memory;
mod operands;
mod registers;
mod schedule;
pub mod timing;
mod transfer;
mod wave;
mod workgroup;

pub use case::{Case, CaseArg, CaseError, Comparison, Mismatch, Prepared};
pub use error::SimError;
pub use finding::{Finding, FindingKind, Report, Site};
pub use kernel::Kernel;
pub use launch::{Launch, Order, Soffset, Tracer};
pub use memory::{Buffer, Memory};
