//! How long a launch takes: a cycle-level model of one compute unit, which replays what a workgroup's
//! waves executed, within a model of the whole GPU's rounds, memory and power.
//!
//! [`Launch::time`] is the short way. It takes a [`Sample`] of the grid, which gives a [`Workload`],
//! for which a [`Gpu`] gives a [`LaunchTime`].
//! `docs/timing.md` says how far to trust it, and `gpu_arch::Timings` has every constant.
//!
//! # Sampling a launch
//!
//! The model knows nothing about any particular kernel. It samples what the launch executes:
//!
//! 1. It records one workgroup, with its real addresses. A loop that ends on a scalar comparison
//!    runs for a few iterations at each end, and its middle is skipped. Any other loop runs whole.
//!    Only the data that reach an address or a branch are loaded and computed.
//! 2. It counts the instructions of up to 18 workgroups from all over the grid. If they differ, as
//!    causal attention's do, it also records the one that differs most, and interpolates. Where a
//!    table of lengths makes them uneven, it counts up to 512, and records the shortest and the
//!    longest.
//! 3. If the workgroup increments an atomic counter, it is recorded again as the last to arrive,
//!    which in a split GEMM adds up the parts.
//! 4. It starts up to 48 workgroups that run together on one chiplet. Those that start at the same
//!    address of a buffer are assumed to read the same data, which their L2 then fetches once.
//!    Other sharing, such as a stencil's halo, is not noticed.
//!
//! # The whole GPU
//!
//! - The grid is dealt evenly to the compute units. The busiest runs as many workgroups at once as
//!   fit, round after round.
//! - Caches start empty. A buffer of up to half an L2 stays there. Memory delivers each byte once,
//!   and again in later rounds only as far as its buffer exceeds the last cache. The partial sums
//!   of a split count as going to memory and back.
//! - A round is replayed once with the last cache's latency and once with memory's, and the two are
//!   mixed by memory's share of the L2 misses. A compute unit has at most an L1's worth of loads in
//!   flight.
//! - Matrix work and reads from the L2 draw power, and each lowers the clock in proportion. A dense
//!   f16 loop runs at about 1.2 GHz on an MI300X, and 1.55 GHz on an MI355X. Other processors keep
//!   their peak clock.
//! - Stores take memory's bandwidth at a workgroup's end, when only the other workgroups on its
//!   compute unit can work.
//! - The total is the launch overhead plus a smooth maximum of the compute units' time and
//!   memory's.
//!
//! # One compute unit
//!
//! On gfx9 each SIMD has a turn every 4 cycles. In a turn it issues at most one instruction for
//! each wave, and one for each kind of unit. A higher `s_setprio` goes first, and then the older
//! wave. Every instruction takes a turn of its wave, even a satisfied wait, so a 16-cycle MFMA
//! hides three. gfx11 and gfx12 issue every cycle.
//!
//! The LDS follows `ldsmodel`. Loads and stores wait in one queue for an L1 that serves them in
//! order, and a cache line cannot be replaced while its data is on the way. Every L1 miss has the
//! same latency, although on hardware it grows with large K and with strides that are powers of
//! two.
//!
//! Packed f32 arithmetic never overlaps an MFMA. No vector work overlaps an f64 MFMA, an f32 MFMA
//! on gfx942 or gfx950, or an RDNA WMMA. A gfx1250 WMMA holds its wave unless the kernel sets bit 2
//! of `SCHED_MODE`, as ours do. On RDNA, workgroups are assumed to take the two halves of the LDS
//! in turn.
//!
//! The MI350 inserts stalls when its power draw jumps. The model does not, which is the likely
//! reason why loops with gaps come out 1 to 3 points too high.

mod analysis;
mod calendar;
mod census;
mod engine;
mod footprint;
mod gpu;
mod latency;
mod memory;
#[cfg(test)]
mod published;
mod recording;
mod report;
mod sample;
mod skipping;
#[cfg(test)]
mod tests;
mod trace;
mod wave;
mod work;
mod workload;

pub use gpu::{Gpu, LaunchTime, Limit};
pub use recording::Recording;
pub use report::{Cause, InstructionTime, MainLoop, Profile, Span, Stalls, Timing, Unit};
pub use sample::Sample;
pub use workload::{BufferUse, Cycles, Rounds, Traffic, Workload};

use crate::{Finding, Launch, Memory, SimError};

/// Why a kernel could not be timed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TimingError {
    /// It could not be run.
    #[error(transparent)]
    Launch(#[from] SimError),
    /// Its workgroup, run alone, did not reach its end.
    #[error("the workgroup cannot be timed, as it does not finish alone: {0}")]
    Unfinished(Box<Finding>),
    /// It runs for too long.
    #[error("a wave executes more than {0} instructions, too many to time; use a smaller problem")]
    TooLong(u64),
}

impl Launch<'_> {
    /// Times the launch on its [GPU](Self::gpu), and in detail the compute unit that gets the first
    /// workgroup, or [one that is not idle](Sample::first). `memory` is left as by [`Launch::record`].
    pub fn time(&self, memory: &mut Memory) -> Result<Timing, TimingError> {
        Ok(self.sample(memory)?.timing(&Gpu::new(self.gpu)))
    }
}
