//! `D = alpha·op(A)·op(B) + beta·C`, column-major as in BLAS.

mod checkpoint;
mod defaults;
pub(crate) mod distribution;
pub(crate) mod factors;
mod graph;
mod lines;
pub(crate) mod operands;
mod preshuffle;
mod problem;
mod product;
mod reference;
mod scales;
mod spec;
mod suggestion;
mod tiling;

pub use checkpoint::{Checkpoint, Layer, Repacked};
pub use problem::{CBuffer, GemmProblem};
pub use scales::Scales;
pub use spec::{GemmSpec, Layout, Split};
pub(crate) use tiling::GEMM;
