//! The facade, through its public API.

mod schedulers;
