//! The facade, through its public API.

mod arithmetic;
mod attention;
mod chained;
mod decode;
mod device;
mod edges;
mod expressions;
mod graph_kernels;
mod host;
mod kernel_results;
mod launches;
mod memory_order;
mod norms;
mod packed_types;
mod random_graphs;
mod scans;
mod schedulers;
mod splits;
mod stored_graphs;
mod streaming;
mod weights;
