//! What a launch asks of a GPU: rounds of workgroups, their cycles, and the bytes that they move.

use std::ops::{Add, Mul, Sub};

use gpu_arch::Product;
use serde::{Deserialize, Serialize};

/// The cycles of some work on one compute unit, by where its data comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cycles {
    /// When a cache has it.
    pub cached: f64,
    /// When memory must deliver it.
    pub cold: f64,
}

impl Cycles {
    /// Cycles that are the same wherever the data is.
    pub const fn uniform(cycles: f64) -> Self {
        Self { cached: cycles, cold: cycles }
    }

    /// The greater of each.
    #[inline]
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self { cached: self.cached.max(other.cached), cold: self.cold.max(other.cold) }
    }
}

impl Add for Cycles {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { cached: self.cached + other.cached, cold: self.cold + other.cold }
    }
}

impl Sub for Cycles {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self { cached: self.cached - other.cached, cold: self.cold - other.cold }
    }
}

impl Mul<f64> for Cycles {
    type Output = Self;

    #[inline]
    fn mul(self, factor: f64) -> Self {
        Self { cached: self.cached * factor, cold: self.cold * factor }
    }
}

/// How a grid is dealt to the compute units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rounds {
    /// The workgroups of the grid.
    pub workgroups: u64,
    /// Those that the busiest compute unit runs at once.
    pub resident: u32,
    /// How often it runs that many.
    pub full: u64,
    /// The workgroups that it runs after that.
    pub rest: u32,
    /// Those that run at once on one chiplet, and share its L2.
    pub neighbours: u32,
}

impl Rounds {
    /// The rounds of `workgroups`, of which `occupancy` fit a compute unit of `gpu`.
    #[inline]
    pub fn new(gpu: &Product, workgroups: u64, occupancy: u32) -> Self {
        let each = workgroups.div_ceil(gpu.units.into()).max(1);
        let resident = each.min(occupancy.max(1).into());
        let at_once = workgroups.min(resident * u64::from(gpu.units)) as u32;
        Self {
            workgroups,
            resident: resident as u32,
            full: each / resident,
            rest: (each % resident) as u32,
            neighbours: at_once.div_ceil(gpu.chiplets),
        }
    }

    /// How many there are, with a last one that is not full as a fraction.
    #[inline]
    pub fn count(&self) -> f64 {
        self.full as f64 + f64::from(self.rest) / f64::from(self.resident)
    }

    /// The cycles of them all, given those of a `full` round and of one with `fewer` workgroups.
    #[inline]
    pub fn total(&self, full: Cycles, fewer: impl FnOnce(u32) -> Cycles) -> Cycles {
        match self.rest {
            // After many rounds, the last is too little of the time to be worth asking about.
            rest @ 1.. if self.full < 8 => full * self.full as f64 + fewer(rest),
            _ => full * self.count(),
        }
    }
}

/// What a launch does with one buffer, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BufferUse {
    /// The buffer's size.
    pub bytes: f64,
    /// What its workgroups read there, each for itself.
    pub read: f64,
    /// What they write.
    pub written: f64,
    /// Of all that [neighbours](Rounds::neighbours) read, the share that is distinct: 0 to 1.
    pub distinct: f64,
}

impl BufferUse {
    /// A buffer of `bytes` that is neither read nor written.
    pub const fn new(bytes: f64) -> Self {
        Self { bytes, read: 0.0, written: 0.0, distinct: 1.0 }
    }
}

/// The bytes that a launch moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// Asked of the L2s.
    pub read: f64,
    /// Of those, what the L2s lack.
    pub l2_misses: f64,
    /// Of those, what memory delivers.
    pub from_memory: f64,
    /// Stored.
    pub written: f64,
}

impl Traffic {
    /// Adds the traffic of one buffer. No cache has any of it when the launch starts.
    #[inline]
    pub fn add(&mut self, gpu: &Product, rounds: &Rounds, usage: &BufferUse) {
        const MIB: f64 = (1 << 20) as f64;
        let BufferUse { read, written, .. } = *usage;
        let mut misses = read * usage.distinct;
        // A buffer that leaves room for the others stays in each L2 from round to round.
        if 2.0 * usage.bytes <= f64::from(gpu.l2_mib) * MIB {
            misses = misses.min(usage.bytes * f64::from(gpu.chiplets));
        }
        let first_use = misses.min(usage.bytes);
        // Workgroups of one round keep pace with each other. Later ones find only what still fits.
        let between_uses = if rounds.count() > 1.0 { usage.bytes.max(1.0) } else { 1.0 };
        let kept = (f64::from(gpu.last_cache_mib) * MIB / between_uses).min(1.0);
        self.read += read;
        self.l2_misses += misses;
        self.from_memory += first_use + (misses - first_use) * (1.0 - kept);
        self.written += written;
    }
}

/// What a launch asks of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Workload {
    /// How its workgroups are dealt.
    pub rounds: Rounds,
    /// The time of the busiest compute unit.
    pub cycles: Cycles,
    /// The cycles for which a compute unit's matrix units are all busy, summed over the GPU. Those of
    /// a wide instruction count as many times as its [power](gpu_arch::LaunchTimings::power_of).
    pub matrix_cycles: f64,
    /// The bytes that it moves.
    pub traffic: Traffic,
}
