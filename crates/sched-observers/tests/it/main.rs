//! The observers, `settle`, `check` and `fix`, through the public API.

mod checking;
mod ordering_properties;
mod protocol;
mod settling;
mod support;
mod timing;
