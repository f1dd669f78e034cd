//! The kernels through their public API.

mod boundaries;
mod graphs;
mod programs;
