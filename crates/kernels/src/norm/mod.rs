//! Kernels that normalise each row of a matrix: softmax and RMS norm.

mod graph;
mod reference;
mod spec;

pub(crate) use graph::longest_tile;
pub use reference::RowsProblem;
pub use spec::{RmsNormSpec, SoftmaxSpec};
