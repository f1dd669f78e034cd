//! The state behind each kind of finding. None of it shares code with the scheduler's observers.

pub(crate) mod global;
mod granules;
pub(crate) mod hazards;
pub(crate) mod history;
pub(crate) mod lds;
pub(crate) mod overtaken;
pub(crate) mod pending;
