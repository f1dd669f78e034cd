//! `D = alpha·op(A)·op(B) + beta·C`, column-major as in BLAS.

mod distribution;
mod graph;
mod problem;
mod product;
mod reference;
mod spec;
mod suggestion;
mod tiling;

pub use problem::{CBuffer, GemmProblem};
pub use spec::{GemmSpec, Layout, Scales, Split};
