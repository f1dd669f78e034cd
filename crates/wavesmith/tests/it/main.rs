//! The facade, through its public API.

mod device;
mod expressions;
mod graph_kernels;
mod random_graphs;
mod schedulers;
