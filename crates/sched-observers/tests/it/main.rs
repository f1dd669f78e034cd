//! The observers, `settle`, `check` and `fix`, through the public API.

mod protocol;
mod timing;
