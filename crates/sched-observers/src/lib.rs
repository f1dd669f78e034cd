//! Observers that price AMDGPU instructions and add their registers, waits and nops.

mod check;
mod flow;
mod hazard;
mod observer;
mod settle;
mod vgpr_indexing;
mod waitcnt;

pub use check::{Finding, FindingKind, Severity, check};
pub use flow::Strictness;
pub use hazard::HazardObserver;
pub use observer::Observer;
pub use settle::{SettleError, SettleOptions, settle, settle_with};
pub use vgpr_indexing::VgprIndexingObserver;
pub use waitcnt::WaitcntObserver;
