//! `D = alpha·op(A)·op(B) + beta·C`, column-major as in BLAS.

mod graph;
mod problem;
mod reference;
mod spec;

pub use problem::{CBuffer, GemmProblem};
pub use spec::{GemmSpec, Layout, Scales, Split};
