//! Runs a kernel's code object against its reference, on the simulator or a GPU.
//!
//! ```
//! use gpu_arch::{DataType, Processor};
//! use kernels::{RowsProblem, SoftmaxSpec, Spec};
//! use verify::{Subject, VerifyOptions};
//!
//! let spec = Spec::from(SoftmaxSpec::new(Processor::Gfx942, DataType::F32, 64));
//! let program = spec.generate()?;
//! let code_object = code_object::write(&program)?;
//! let subject = Subject::new(&program, &code_object)?.with_spec(&spec);
//! assert!(subject.verify(&RowsProblem::new(3, 70).into(), &VerifyOptions::default())?.passed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The `wavesmith` crate offers all of this as methods of its `Kernel`.

mod case;
mod coverage;
mod device;
mod error;
mod graph;
mod machine;
mod outcome;
mod reference;
mod simulator;
mod staged;
mod subject;

pub use coverage::Unreached;
pub use error::Error;
pub use outcome::{Run, Verification};
pub use reference::VerifyOptions;
pub use simulator::Simulator;
pub use subject::Subject;
