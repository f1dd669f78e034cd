//! The path to memory: a queue, then an L1 that serves one instruction at a time, in order.

use std::collections::VecDeque;

use gpu_arch::Timings;
use rustc_hash::FxHashMap;

use super::trace::SECTOR_BYTES;

/// One vector memory instruction.
pub(super) struct Request<'a> {
    /// The sectors that it touches, in rising order.
    pub(super) sectors: &'a [u64],
    /// Workgroups replay one trace, but have their own data.
    pub(super) workgroup: usize,
    pub(super) lanes: u32,
    pub(super) bytes_per_lane: u32,
    pub(super) stores: bool,
}

/// When the L1 worked on a request, and when its counter drops.
pub(super) struct Served {
    pub(super) started: u64,
    pub(super) left: u64,
    pub(super) finished: u64,
}

type Line = (usize, u64);

pub(super) struct MemoryPath {
    machine: Timings,
    miss_latency: u64,
    /// When each of the latest requests left the queue.
    departures: VecDeque<u64>,
    /// Lines in the L1, oldest first, and when each one's data arrives.
    order: VecDeque<Line>,
    arrivals: FxHashMap<Line, u64>,
    last_load: u64,
}

impl MemoryPath {
    pub(super) fn new(machine: Timings, miss_latency: u64) -> Self {
        Self {
            machine,
            miss_latency,
            departures: vec![0; machine.memory_queue as usize].into(),
            order: VecDeque::new(),
            arrivals: FxHashMap::default(),
            last_load: 0,
        }
    }

    /// When the queue has room.
    pub(super) fn has_room_at(&self) -> u64 {
        self.departures[0]
    }

    pub(super) fn serve(&mut self, now: u64, request: &Request<'_>) -> Served {
        let Timings { line_bytes, l1_rate, hit_latency, .. } = self.machine;
        let started = self.departures.back().map_or(now, |&free| now.max(free));
        // Anything wider than a dword takes as long as four (ROCm/gfx950-gluon-tutorials).
        let width = if request.bytes_per_lane > 4 { 16 } else { 4 };
        let mut left = started + u64::from((request.lanes * width).div_ceil(l1_rate));
        let finished = if request.stores {
            let bytes = request.sectors.len() as u32 * SECTOR_BYTES;
            left = left.max(started + u64::from(bytes.div_ceil(l1_rate)));
            left + self.miss_latency
        } else {
            let (mut clock, mut finished) = (started, started + u64::from(hit_latency));
            let line_of = |sector: u64| sector / u64::from(line_bytes / SECTOR_BYTES);
            for sectors in request.sectors.chunk_by(|&a, &b| line_of(a) == line_of(b)) {
                let line = (request.workgroup, line_of(sectors[0]));
                finished = finished.max(self.look_up(line, &mut clock));
            }
            left = left.max(clock);
            self.last_load = self.last_load.max(finished).max(left);
            self.last_load
        };
        self.departures.pop_front();
        self.departures.push_back(left);
        Served { started, left, finished }
    }

    /// When the data of `line` is there. `clock` advances by the L1's time on it.
    fn look_up(&mut self, line: Line, clock: &mut u64) -> u64 {
        let Timings { line_bytes, l1_bytes, l1_rate, .. } = self.machine;
        if let Some(&arrival) = self.arrivals.get(&line) {
            *clock += 1;
            return arrival;
        }
        if self.order.len() == (l1_bytes / line_bytes) as usize {
            // A line cannot be replaced while its own data is on the way.
            let oldest = self.order.pop_front().and_then(|oldest| self.arrivals.remove(&oldest));
            *clock = oldest.map_or(*clock, |arrival| arrival.max(*clock));
        }
        let arrival = *clock + self.miss_latency;
        *clock += u64::from(line_bytes.div_ceil(l1_rate));
        self.order.push_back(line);
        self.arrivals.insert(line, arrival);
        arrival
    }
}
