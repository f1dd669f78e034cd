//! The whole GPU: from a launch's workload to its time.
//!
//! The compute units and memory each need a certain time. Near their crossing they hold each other
//! up, so the launch takes the fourth root of the sum of their fourth powers: 19% more than either
//! if they are equal, and 2% more than one that is twice the other.

use std::{fmt, num::NonZeroU32};

use gpu_arch::{LaunchTimings, Product};
use serde::Serialize;

use super::{Cycles, Rounds, Traffic, Workload};

/// Waiting for memory is the limit if it is more than this share of a compute unit's time.
const MOSTLY_WAITING: f64 = 0.3;

/// What holds a launch back most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The busiest compute unit's own work, at the clock that the power limit leaves.
    Compute,
    /// The bandwidth of memory.
    Memory,
    /// The latency of memory: too few loads are in flight to use its bandwidth.
    Latency,
    /// The fixed cost of a launch.
    Launch,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["compute", "memory", "latency", "launch"][*self as usize])
    }
}

/// How long a whole launch takes. Every figure is simulated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LaunchTime {
    /// The product that it runs on.
    pub gpu: &'static str,
    /// Its time, as a profiler would give it.
    pub microseconds: f64,
    /// What holds it back most.
    pub limit: Limit,
    /// The fixed part of that time.
    pub overhead_microseconds: f64,
    /// What the busiest compute unit would take if memory had no limit on its bandwidth.
    pub compute_microseconds: f64,
    /// What memory would take alone.
    pub memory_microseconds: f64,
    /// The shader clock under this load.
    pub clock_mhz: f64,
    /// How its workgroups are dealt.
    pub rounds: Rounds,
    /// The bytes that it moves.
    pub traffic: Traffic,
}

/// The model of one GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gpu {
    /// Its compute units, caches and peak rates.
    pub product: &'static Product,
    /// Its fitted constants.
    pub timings: LaunchTimings,
    /// A shader clock that holds under any load, in MHz.
    pub clock_mhz: Option<NonZeroU32>,
}

impl Gpu {
    /// `product`, at whatever clock its power limit allows.
    pub const fn new(product: &'static Product) -> Self {
        Self { product, timings: product.processor.timings().launch, clock_mhz: None }
    }

    #[inline]
    fn unloaded_mhz(&self) -> f64 {
        self.clock_mhz.map_or(self.product.peak_mhz, NonZeroU32::get).into()
    }

    /// The cycles of a load that memory serves.
    #[inline]
    pub fn cold_latency(&self) -> u32 {
        let cycles = self.timings.memory_nanoseconds * self.unloaded_mhz() / 1e3;
        (cycles as u32).max(self.product.processor.timings().cache_latency)
    }

    /// The time of a launch.
    #[inline]
    pub fn time(&self, workload: &Workload) -> LaunchTime {
        let Workload { rounds, cycles: Cycles { cached, cold }, matrix_cycles, traffic } =
            *workload;
        let (product, timings) = (self.product, &self.timings);
        // Workgroups wait for memory in the share of the L2s' misses that it serves, and for their
        // first loads in any case.
        let share = (traffic.from_memory / traffic.l2_misses.max(1.0)).min(1.0);
        let one_trip = self.cold_latency() - product.processor.timings().cache_latency;
        let waiting = ((cold - cached) * share).max((cold - cached).min(one_trip.into()));
        let cycles = (cached + waiting).max(1.0);
        let load = timings.matrix_power * matrix_cycles + timings.read_power * traffic.read;
        let throttled =
            if self.clock_mhz.is_some() { 0.0 } else { load / f64::from(product.units) };
        let running = (cycles + throttled) / self.unloaded_mhz();

        let byte_time = 1.0 / (timings.bandwidth_share * f64::from(product.memory_gbps) * 1e3);
        // A workgroup stores at its end, and only others on its compute unit can work meanwhile.
        let compute = running + traffic.written * byte_time / f64::from(rounds.resident);
        let memory = (traffic.from_memory + traffic.written) * byte_time;
        let overhead = timings.overhead_microseconds;
        let limit = match compute.max(memory) {
            longest if longest <= overhead => Limit::Launch,
            _ if memory >= running => Limit::Memory,
            _ if waiting > MOSTLY_WAITING * (cycles + throttled) => Limit::Latency,
            _ => Limit::Compute,
        };
        LaunchTime {
            gpu: product.name,
            microseconds: overhead + (compute.powi(4) + memory.powi(4)).sqrt().sqrt(),
            limit,
            overhead_microseconds: overhead,
            compute_microseconds: compute,
            memory_microseconds: memory,
            clock_mhz: cycles / running,
            rounds,
            traffic,
        }
    }
}
