//! The code generator through its public API.

mod context;
mod graph_errors;
mod interpreter;
mod passes;
