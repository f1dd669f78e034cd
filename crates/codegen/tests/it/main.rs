//! The code generator through its public API.

mod graph_errors;
mod interpreter;
