//! The facade, through its public API.

mod device;
mod schedulers;
