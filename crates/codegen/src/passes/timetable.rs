//! Software pipelining: at which matrix instruction each load, LDS access and barrier happens.
//!
//! Everything is timed for tile 0, in cycles from its first matrix instruction. A negative time
//! falls in an earlier iteration, which therefore works some tiles ahead.

use gpu_arch::Allowances;
use ldsmodel::Lds;
use petgraph::graph::NodeIndex;

use super::{FactorId, Pipeline, Plan, Staging};

/// Matrix instructions that cover the stalls of another wave between two barriers.
const COVERING_SLOTS: i64 = 12;

/// Something done for one tile. Events that share a time happen in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    /// One global load, into registers or straight into LDS.
    Load {
        stream: usize,
        vector: u32,
        phase: Phase,
    },
    /// Moves a stream on to its next tile.
    Advance {
        stream: usize,
    },
    /// One run from registers to LDS.
    Write {
        stream: usize,
        run: u32,
    },
    /// The barrier after which the tile is whole in LDS. It may also free the tile before.
    Ready {
        frees_previous: bool,
    },
    Read {
        factor: FactorId,
        fragment: u32,
        home: Home,
    },
    /// The barrier after which the tile's buffer may be filled again.
    Free,
    /// Sets the wave's priority on its SIMD.
    Priority(u32),
}

/// A load straight into LDS is told where to write a little before it is issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Aim,
    Issue,
}

/// The registers that a fragment is read into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Home {
    /// New ones, as it is read and used within one iteration.
    Fresh,
    /// One of this many sets, which its steps take in turn throughout the loop.
    Kept(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    /// It comes before this matrix instruction of the iteration.
    pub(crate) slot: u32,
    /// Its tile is this many iterations ahead.
    pub(crate) ahead: u32,
    pub(crate) event: Event,
}

/// One iteration's events, in order.
pub(crate) type Timetable = Vec<Entry>;

/// One row or column of a staged factor's fragments, which share registers from step to step.
struct Track {
    factor: FactorId,
    /// For each step: the fragment, and the first and last matrix instruction that uses it.
    uses: Vec<(u32, i64, i64)>,
    registers: u32,
    /// Cycles of LDS time for all waves to read one fragment.
    read_cycles: i64,
    sets: u32,
}

/// The matrix instructions of one iteration.
struct Iteration {
    tracks: Vec<Track>,
    slots: i64,
    /// Cycles from one to the next, with the waves that share a SIMD taking turns.
    slot_cycles: i64,
    /// Cycles from an LDS access to its completion, when the queue is busy.
    lds_latency: i64,
}

impl Iteration {
    fn period(&self) -> i64 {
        self.slots * self.slot_cycles
    }

    /// When each fragment is read: its time, track and step. The first comes as late as it can and
    /// the rest as early, which leaves the longest gap for refilling LDS.
    fn read_times(&self, is_loop: bool) -> Vec<(i64, usize, usize)> {
        let steps = |(index, track): (usize, &Track)| {
            (0..track.uses.len()).map(move |step| (0, index, step))
        };
        let mut reads: Vec<_> = self.tracks.iter().enumerate().flat_map(steps).collect();
        let needed = |&(_, track, step): &(i64, usize, usize)| {
            self.tracks[track].uses[step].1 * self.slot_cycles
        };
        reads.sort_by_key(needed);
        let busy: i64 = reads.iter().map(|read| self.tracks[read.1].read_cycles).sum();
        let span = (busy * 5 / 4).min(self.period() * 3 / 4);
        let gap = |read: &(i64, usize, usize)| self.tracks[read.1].read_cycles * span / busy.max(1);

        let mut time = 0;
        let mut queued = 0;
        for read in &reads {
            queued += gap(read);
            time = time.min(needed(read) - self.lds_latency - queued);
        }
        for read in &mut reads {
            let track = &self.tracks[read.1];
            let (previous, steps) =
                (read.2 as i64 - i64::from(track.sets), track.uses.len() as i64);
            if is_loop || previous >= 0 {
                let last_use = track.uses[previous.rem_euclid(steps) as usize].2;
                time = time.max(
                    (last_use + 1) * self.slot_cycles + previous.div_euclid(steps) * self.period(),
                );
            }
            read.0 = time.min(needed(read));
            time = read.0 + gap(read);
        }
        let earliest = reads.iter().map(|read| read.0).max().unwrap_or(0) - self.period();
        reads.iter_mut().for_each(|read| read.0 = read.0.max(earliest));
        reads
    }

    /// Gives second sets of registers to the tracks that are used longest, as those would otherwise
    /// be read last.
    fn spend(&mut self, mut spare: u32, unroll: u32) {
        self.tracks.sort_by_key(|track| std::cmp::Reverse((track.uses[0].2, track.factor)));
        for track in &mut self.tracks {
            if (track.uses.len() as u32 * unroll).is_multiple_of(2) && track.registers <= spare {
                track.sets = 2;
                spare -= track.registers;
            }
        }
    }

    /// Cycles of matrix work that a wave keeps back to cover for its neighbour on the SIMD.
    fn cover(&self) -> i64 {
        (COVERING_SLOTS * self.slot_cycles).min(self.period() / 4)
    }

    /// Staggers the waves that share a SIMD. Left alone, the older one would run on to the barrier,
    /// and nothing would fill the other's stalls. So a wave yields for its last matrix instructions
    /// before each barrier, and issues those only while its neighbour is moving data.
    fn stagger(&self, timetable: &mut Timetable) {
        let is_barrier = |entry: &&Entry| matches!(entry.event, Event::Ready { .. } | Event::Free);
        let barriers: Vec<_> =
            timetable.iter().filter(is_barrier).map(|entry| i64::from(entry.slot)).collect();
        for &slot in &barriers {
            let since = barriers
                .iter()
                .map(|other| (slot - other - 1).rem_euclid(self.slots) + 1)
                .min()
                .unwrap_or(0);
            let yielding = (self.cover() / self.slot_cycles).min(since / 2);
            if yielding > 1 {
                for (slot, priority) in [(slot - yielding, 0), (slot + 1, 1)] {
                    timetable.push(Entry {
                        slot: slot.rem_euclid(self.slots) as u32,
                        ahead: 0,
                        event: Event::Priority(priority),
                    });
                }
            }
        }
    }

    fn entry(&self, time: i64, event: Event) -> Entry {
        let slot = time.div_euclid(self.slot_cycles);
        Entry {
            slot: slot.rem_euclid(self.slots) as u32,
            ahead: -slot.div_euclid(self.slots) as u32,
            event,
        }
    }
}

impl Plan<'_> {
    fn allowances(&self) -> Allowances {
        self.target.processor().timings().allowances
    }

    fn iteration(&self, products: impl Iterator<Item = NodeIndex>) -> Iteration {
        let (lds, waves) = (Lds::new(self.target.processor()), self.mapping.waves);
        let lds_latency = self.allowances().busy_lds.into();
        let mut iteration = Iteration { tracks: Vec::new(), slots: 0, slot_cycles: 1, lds_latency };
        for node in products {
            let product = &self.products[&node];
            let slots = product.slots();
            for (position, factor) in product.factors.iter().enumerate() {
                let Some((_, staging)) = self.staged(factor) else { continue };
                let pieces = staging.reads_of((node, position));
                let cycles = u32::from(lds.ideal_cost(pieces.op).phase_cycles.max(4));
                let read_cycles =
                    (cycles * waves * factor.fragment * factor.bits / 8 / pieces.bytes).into();
                let first = iteration.tracks.len();
                iteration.tracks.extend((0..product.repeats[factor.side]).map(|_| Track {
                    factor: (node, position),
                    uses: vec![(0, i64::MAX, 0); product.steps as usize],
                    registers: factor.fragment_registers(),
                    read_cycles,
                    sets: 1,
                }));
                for (&slot, at) in slots.iter().zip(iteration.slots..) {
                    let track = &mut iteration.tracks[first + slot.repeat[factor.side] as usize];
                    let used = &mut track.uses[slot.step as usize];
                    *used = (product.fragment_at(factor, slot), used.1.min(at), at);
                }
            }
            iteration.slots += slots.len() as i64;
            iteration.slot_cycles =
                (product.cycles() * waves.div_ceil(self.target.limits().simds)).into();
        }
        iteration
    }

    /// The reads of a product whose operands are already whole in LDS.
    pub(crate) fn reads_alone(&self, product: NodeIndex) -> Timetable {
        let iteration = self.iteration([product].into_iter());
        let reads = iteration.read_times(false).into_iter().map(|(time, track, step)| {
            let Track { factor, uses, .. } = &iteration.tracks[track];
            iteration.entry(
                time.max(0),
                Event::Read { factor: *factor, fragment: uses[step].0, home: Home::Fresh },
            )
        });
        reads.collect()
    }

    /// The timetable of `pipeline`, whose body is `region`. It may use `spare` more registers than
    /// it must.
    pub(super) fn timetable(&self, pipeline: &Pipeline, region: usize, spare: u32) -> Timetable {
        let products = self.uses.region(region).map(|(node, _)| node);
        let mut iteration =
            self.iteration(products.filter(|node| self.products.contains_key(node)));
        iteration.spend(spare, pipeline.unroll);
        let period = iteration.period();
        let reads = iteration.read_times(true);

        let times = reads.iter().map(|read| read.0);
        let (ready, last_read) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
        let is_direct =
            pipeline.streams.iter().any(|stream| self.stagings[&stream.value].is_direct);
        // A second barrier frees a buffer early, which matters only while buffers are scarce.
        let free = (last_read + iteration.lds_latency).min(ready + period);
        let frees_previous = match pipeline.buffers {
            1 => false,
            2 if is_direct => free == ready + period,
            _ => true,
        };
        let free = if frees_previous { ready + period } else { free.min(period - 1) };

        let mut events = vec![(ready, Event::Ready { frees_previous })];
        events.extend((!frees_previous).then_some((free, Event::Free)));
        let shares_simd = self.mapping.waves > self.target.limits().simds;
        let latency =
            if is_direct { self.allowances().busy_memory.into() } else { iteration.lds_latency };
        let latency = if shares_simd { latency.max(iteration.cover()) } else { latency };
        let opens = free - i64::from(pipeline.buffers) * period;
        self.time_fills(
            pipeline,
            &iteration,
            opens,
            (ready - latency - opens).clamp(0, period),
            &mut events,
        );

        let mut timetable: Timetable =
            events.into_iter().map(|(time, event)| iteration.entry(time, event)).collect();
        if shares_simd {
            iteration.stagger(&mut timetable);
        }
        let mut is_kept = vec![false; iteration.tracks.len()];
        reads.iter().for_each(|&(time, track, _)| is_kept[track] |= time < 0);
        timetable.extend(reads.iter().map(|&(time, index, step)| {
            let track = &iteration.tracks[index];
            let home = if is_kept[index] { Home::Kept(track.sets) } else { Home::Fresh };
            iteration.entry(
                time,
                Event::Read { factor: track.factor, fragment: track.uses[step].0, home },
            )
        }));
        // Within a slot, reads stay in the order in which they are needed.
        timetable.sort_by_key(|entry| {
            let rank = match entry.event {
                Event::Read { .. } => {
                    Event::Read { factor: (NodeIndex::new(0), 0), fragment: 0, home: Home::Fresh }
                }
                event => event,
            };
            (entry.slot, entry.ahead, rank)
        });
        timetable
    }

    /// Spreads what fills LDS over `span` cycles from `opens`. Registers are loaded again as soon as
    /// they have been written.
    fn time_fills(
        &self,
        pipeline: &Pipeline,
        iteration: &Iteration,
        opens: i64,
        span: i64,
        events: &mut Vec<(i64, Event)>,
    ) {
        let stagings = pipeline.streams.iter().map(|stream| &self.stagings[&stream.value]);
        // A load keeps the memory path busy for each cache line that it touches.
        let weight = |staging: &Staging| {
            if staging.is_direct { staging.spread.cache_lines().into() } else { 8 }
        };
        let weights =
            stagings.clone().flat_map(|staging| (0..staging.fills()).map(move |_| weight(staging)));
        let total: i64 = weights.clone().sum();
        let starts = weights.scan(0, |sum, weight| {
            Some(opens + std::mem::replace(sum, *sum + weight) * span / total)
        });
        let mut last_issue = starts.clone().last().unwrap_or(opens) - iteration.period();
        let mut times = starts;
        let lead = i64::from(pipeline.register_sets) * iteration.period();
        for (stream, staging) in stagings.enumerate() {
            let mut loads: Vec<i64> = Vec::new();
            let writes: Vec<_> = times.by_ref().take(staging.fills() as usize).collect();
            if staging.is_direct {
                for (&time, vector) in writes.iter().zip(0..) {
                    let aim = (time - iteration.slot_cycles)
                        .max(std::mem::replace(&mut last_issue, time));
                    events.push((aim, Event::Load { stream, vector, phase: Phase::Aim }));
                }
                loads = writes;
            } else {
                events.extend(
                    writes.iter().zip(0..).map(|(&time, run)| (time, Event::Write { stream, run })),
                );
                let block = staging.spread.block;
                for group in writes.chunks((staging.fills() * block / staging.loads()) as usize) {
                    let emptied = group[group.len() - 1] - lead;
                    for _ in 0..block {
                        let paced = loads.last().map_or(i64::MIN, |last| {
                            last + i64::from(self.allowances().load_interval)
                        });
                        let latest = group[0].min(
                            loads.first().map_or(i64::MAX, |first| first + iteration.period()),
                        );
                        loads.push(paced.max(emptied + iteration.slot_cycles).min(latest));
                    }
                }
            }
            events.extend(loads.iter().zip(0..).map(|(&time, vector)| {
                (time, Event::Load { stream, vector, phase: Phase::Issue })
            }));
            events.push((loads[loads.len() - 1], Event::Advance { stream }));
        }
    }
}
