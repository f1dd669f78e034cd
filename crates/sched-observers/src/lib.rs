//! Observers that price AMDGPU instructions and add their registers, waits and nops.

mod allocating;
mod check;
mod flow;
mod hazard;
mod listing;
mod liveness;
mod observer;
mod set;
mod settle;
mod supported;
mod timing;
mod vgpr_indexing;
mod waitcnt;

pub use allocating::{AllocatingObserver, Leaning, Trial};
pub use check::{Finding, FindingKind, Severity, check};
pub use flow::Strictness;
pub use hazard::HazardObserver;
pub use listing::ListingObserver;
pub use liveness::LivenessObserver;
pub use observer::Observer;
pub use set::{ObserverOptions, Observers, ScheduleError};
pub use settle::{SettleError, SettleOptions, settle, settle_with};
pub use supported::SupportedInstructionObserver;
pub use timing::{
    MatrixCoexecObserver, MatrixObserver, MemoryKind, MemoryModel, MemoryObserver,
    WeightlessDsObserver, lead_in,
};
pub use vgpr_indexing::VgprIndexingObserver;
pub use waitcnt::WaitcntObserver;
