//! Flash attention, forward: `O = softmax(scale·Q·Kᵀ)·V`.

mod graph;
mod reference;
mod spec;

pub use reference::AttentionProblem;
pub use spec::AttentionSpec;
