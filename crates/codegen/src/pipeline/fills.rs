//! Times the barriers of a pipelined loop, and all that leads up to them.
//!
//! The rest follows backwards from the reads of a tile:
//!
//! ```text
//! table load ─► locate ─► loads ─► writes ─► READY ─► reads ─► FREE
//!                                    ▲                           │
//!                                    └── as many periods later as there are buffers
//! ```
//!
//! The writes are spread between the barrier that frees their buffer and the one that declares it
//! ready. Each load is issued as soon as the tile before has left its registers, and a load that
//! feeds an address a whole period before that address is worked out.

use std::ops::RangeInclusive;

use super::{Clock, Placed, Timed, halves::Halves};
use crate::tile::{Action, BlockId, Destination, Kernel, Kind, OpId, Pipeline, Step, Uses};

/// Matrix instructions that cover the stalls of another wave between two barriers.
const COVERING_SLOTS: i64 = 12;
/// Matrix instructions that hide the scalar work of locating a tile.
const LOCATING_SLOTS: i64 = 12;

struct Timer<'k> {
    kernel: &'k Kernel,
    uses: &'k Uses,
    pipeline: &'k Pipeline,
    clock: Clock,
    beside: &'k Beside<'k>,
    is_paced: bool,
    timed: Vec<Timed>,
}

/// What else a tile's iteration does.
pub(super) struct Beside<'a> {
    pub(super) fragments: &'a [Timed],
    /// The time of its last read for arithmetic.
    pub(super) other_reads: Option<i64>,
    /// The slots before which it branches.
    pub(super) branches: Vec<i64>,
}

/// The barriers, and the loads and writes of the tiles that go through LDS.
pub(super) fn place(
    kernel: &Kernel,
    uses: &Uses,
    pipeline: &Pipeline,
    body: BlockId,
    clock: Clock,
    beside @ &Beside { fragments, other_reads, .. }: &Beside<'_>,
) -> Vec<Placed> {
    let (fills, allowances, period) =
        (kernel.fills(body), kernel.processor().timings().allowances, clock.period());
    if fills.is_empty() {
        return Vec::new();
    }
    let is_paced = super::is_paced(kernel, body);
    let mut timer = Timer { kernel, uses, pipeline, clock, beside, is_paced, timed: Vec::new() };
    let is_direct = has_direct(kernel, body);
    let times = fragments.iter().map(|read| read.time);
    // Other reads may come before the body's first barrier would.
    let ready = times.clone().chain(other_reads.map(|_| -1)).min().unwrap_or(-1);
    let read = times.chain(other_reads).max().unwrap_or(0) + i64::from(allowances.busy_lds);

    // A second barrier frees a buffer early, which matters only while buffers are scarce.
    let frees_previous = match pipeline.buffers {
        1 => false,
        2 if is_direct => read >= ready + period,
        _ => true,
    };
    let mut free =
        if frees_previous { ready + period } else { read.min(ready + period).min(period - 1) };
    let shares_simd = super::waves_per_simd(kernel) > 1;
    let window = |opens: i64, closes: i64, latency: u32| {
        let latency = i64::from(latency).max(if shares_simd { cover(clock) } else { 0 });
        Window { opens, span: (closes - latency - opens).clamp(0, period) }
    };
    let whole =
        |free: i64, latency| window(free - i64::from(pipeline.buffers) * period, ready, latency);
    let mut vectors = timer.vectors(&fills);
    let is_cramped =
        whole(free, allowances.busy_lds).span < vectors.len() as i64 * clock.slot_cycles;
    let may_halve = pipeline.buffers == 1 && is_cramped && !is_direct && other_reads.is_none();
    if let Some(halves) =
        may_halve.then(|| Halves::find(kernel, &fills, fragments, ready, clock)).flatten()
    {
        free = halves.free;
        let late = window(ready + clock.slot_cycles, free, allowances.busy_lds);
        late.spread(&mut vectors, |vector| halves.is_late[vector.fill][vector.index]);
        let early = window(free - period, ready, allowances.busy_lds);
        early.spread(&mut vectors, |vector| !halves.is_late[vector.fill][vector.index]);
    } else {
        for (is_direct, latency) in [(true, allowances.busy_memory), (false, allowances.busy_lds)] {
            let mut window = whole(free, latency);
            // With no time to arrive in any case, loads had better not crowd the memory path.
            if is_direct && frees_previous && is_rushed(kernel, pipeline, body, clock) {
                window.span = period - clock.slot_cycles;
            }
            window.spread(&mut vectors, |vector| timer.is_direct(fills[vector.fill]) == is_direct);
        }
    }

    // A matrix instruction right after the barrier hides what has waited for it.
    let earlier = ready - clock.slot_cycles;
    let has_time = read.max(vectors.iter().map(|vector| vector.time + period).fold(0, i64::max))
        <= earlier + period;
    let barrier = if has_time && !is_direct { earlier } else { ready };
    timer.at(barrier, Action::Ready { frees_previous });
    if !frees_previous {
        timer.at(free, Action::Free);
    }
    let mut fill_times = vec![Vec::new(); fills.len()];
    for Vector { fill, index, time, .. } in vectors {
        fill_times[fill].push(time);
        if !timer.is_direct(fills[fill]) {
            timer.at(time, Action::Write { op: fills[fill], vector: index as u32 });
        }
    }
    timer.time_streams(&fills, &fill_times);

    let mut placed: Vec<_> = timer.timed.into_iter().map(|timed| clock.place(timed)).collect();
    if shares_simd {
        stagger(clock, is_paced, &mut placed);
    }
    placed
}

/// Whether tiles go straight to two buffers, in a loop so short that they cannot be asked for in time.
pub(super) fn is_rushed(kernel: &Kernel, pipeline: &Pipeline, body: BlockId, clock: Clock) -> bool {
    let latency = i64::from(kernel.processor().timings().allowances.busy_memory);
    pipeline.buffers == 2
        && 2 * clock.period() < latency
        && pipeline.rotation == 1
        && has_direct(kernel, body)
}

/// Whether some tile of `body` goes to LDS without passing through registers.
pub(super) fn has_direct(kernel: &Kernel, body: BlockId) -> bool {
    kernel.ops(body).any(|(_, op)| op.as_copy().is_some_and(|copy| copy.is_direct))
}

/// One access of a fill, and when it reaches for LDS.
struct Vector {
    fill: usize,
    index: usize,
    /// Its share of the time for filling.
    weight: i64,
    time: i64,
}

/// A time for filling.
struct Window {
    opens: i64,
    span: i64,
}

impl Window {
    /// Spreads the `vectors` that are `chosen` over it.
    fn spread(self, vectors: &mut [Vector], chosen: impl Fn(&Vector) -> bool) {
        let total: i64 =
            vectors.iter().filter(|vector| chosen(vector)).map(|vector| vector.weight).sum();
        let mut before = 0;
        for vector in vectors.iter_mut().filter(|vector| chosen(vector)) {
            vector.time = self.opens + before * self.span / total;
            before += vector.weight;
        }
    }
}

impl Timer<'_> {
    fn at(&mut self, time: i64, action: Action) {
        self.timed.push(Timed { time, action });
    }

    fn is_direct(&self, fill: OpId) -> bool {
        self.kernel[fill].as_copy().is_some_and(|copy| copy.is_direct)
    }

    fn vectors(&self, fills: &[OpId]) -> Vec<Vector> {
        let of_fill = |(fill, &op): (usize, &OpId)| {
            let (count, weight) = match self.kernel[op].as_copy().filter(|copy| copy.is_direct) {
                // A load keeps the memory path busy for each cache line that it touches.
                Some(copy) => (
                    copy.loads_per_tile(),
                    i64::from(
                        copy.loads.cache_lines(copy.access.contiguous, copy.access.ty.bits())
                            * (copy.loads.count() / copy.transfers()),
                    ),
                ),
                None => (self.kernel.writes(op).count(), 1),
            };
            (0..count as usize).map(move |index| Vector { fill, index, weight, time: 0 })
        };
        fills.iter().enumerate().flat_map(of_fill).collect()
    }

    /// The time among `times` that has the fewest other actions in the `length` slots from it on.
    fn quietest(&self, times: RangeInclusive<i64>, length: i64) -> i64 {
        let Clock { slots, slot_cycles } = self.clock;
        let mut actions = vec![0; slots as usize];
        for &timed in self.timed.iter().chain(self.beside.fragments) {
            actions[self.clock.place(timed).slot as usize] += match timed.action {
                Action::Locate { .. }
                | Action::Advance { .. }
                | Action::Ready { .. }
                | Action::Free => LOCATING_SLOTS,
                Action::Load { .. } => 2,
                _ => 1,
            };
        }
        // The loop's own branch comes before the first slot.
        let branches = self.beside.branches.iter().chain(self.is_paced.then_some(&0));
        branches.for_each(|slot| actions[slot.rem_euclid(slots) as usize] += LOCATING_SLOTS);
        let crowd = |time: &i64| -> i64 {
            let first = time.div_euclid(slot_cycles);
            (first - 1..first + length).map(|slot| actions[slot.rem_euclid(slots) as usize]).sum()
        };
        let first = *times.start();
        times.step_by(slot_cycles as usize).min_by_key(crowd).unwrap_or(first)
    }

    fn time_streams(&mut self, fills: &[OpId], fill_times: &[Vec<i64>]) {
        let Clock { slot_cycles, .. } = self.clock;
        let period = self.clock.period();
        let direct_times = fills.iter().zip(fill_times).filter(|(fill, _)| self.is_direct(**fill));
        let mut last_direct =
            direct_times.flat_map(|(_, times)| times).last().map_or(0, |last| last - period);
        let (mut located, mut moving) = (Vec::new(), Vec::new());
        for (index, stream) in self.pipeline.streams.iter().enumerate() {
            if self.pipeline.rotates(index) {
                located.push(0);
                continue;
            }
            let count = self.kernel.loads(stream.load).count() as usize;
            let loads = match stream.destination {
                Destination::Lds(fill) => {
                    let times = &fill_times
                        [fills.iter().position(|&other| other == fill).expect("it is one of them")];
                    if self.is_direct(fill) {
                        for (&time, vector) in times.iter().zip(0..) {
                            let aim =
                                (time - slot_cycles).max(std::mem::replace(&mut last_direct, time));
                            self.at(aim, Action::Aim { stream: index, vector });
                        }
                        times.clone()
                    } else {
                        self.reloads(stream.load, fill, times)
                    }
                }
                Destination::Address(user) => vec![located[user] - period; count],
                Destination::Body => (0..count as i64)
                    .map(|vector| (vector * slot_cycles - period).min(-1))
                    .collect(),
            };
            loads
                .iter()
                .zip(0..)
                .for_each(|(&time, vector)| self.at(time, Action::Load { stream: index, vector }));
            let (first, last) = bounds(&loads);
            let mut time = last - period;
            if stream.motion.is_some() {
                moving.push((index, last..=first + period - 2 * slot_cycles));
            } else {
                time = self
                    .quietest(time..=first.min(0) - LOCATING_SLOTS * slot_cycles, LOCATING_SLOTS);
                self.at(time, Action::Locate { stream: index });
            }
            located.push(time);
        }
        for (stream, times) in moving {
            // Elsewhere the instruction scheduler spreads the scalar work.
            let (soonest, latest) = (*times.start(), (*times.end()).min(-1));
            let time = if self.is_paced { self.quietest(soonest..=latest, 1) } else { soonest };
            self.at(time, Action::Advance { stream });
        }
    }

    /// When each vector of `load` is issued, if `fill` writes its own at `writes`.
    fn reloads(&self, load: OpId, fill: OpId, writes: &[i64]) -> Vec<i64> {
        let (kernel, period) = (self.kernel, self.clock.period());
        let (loads, written) = (kernel.loads(load), kernel.writes(fill));
        // Through a reindexing or from blocks, any write may need any load.
        let is_reindexing = |&user: &OpId| matches!(kernel[user].kind, Kind::Reindex(_));
        let mut needs = vec![bounds(writes); loads.count() as usize];
        if kernel[load].blocking().is_none()
            && !self.uses.users(kernel[load].result()).iter().any(is_reindexing)
        {
            needs.fill((i64::MAX, i64::MIN));
            for element in 0..written.layout.len() {
                let (first, last) =
                    &mut needs[(loads.layout.index_of(written.layout.offset(element))
                        / loads.length) as usize];
                let time = writes[(element / written.length) as usize];
                (*first, *last) = (time.min(*first), time.max(*last));
            }
        }
        let lead = i64::from(self.pipeline.register_sets) * period;
        // The L1 takes a dword of each lane four times as quickly as anything wider.
        let is_narrow = loads.bytes(kernel[kernel[load].result()].ty.bits()) <= 4;
        let interval = i64::from(kernel.processor().timings().allowances.load_interval)
            / if is_narrow { 4 } else { 1 };
        let mut times: Vec<i64> = Vec::new();
        for (first_use, last_use) in needs {
            let paced = times.last().map_or(i64::MIN, |last| last + interval);
            times.push(paced.max(last_use - lead + self.clock.slot_cycles).min(first_use));
        }
        // One descriptor serves all of a tile's loads, so they must not overlap the next tile's.
        let latest = times.iter().min().map_or(0, |first| first + period);
        times.into_iter().map(|time| time.min(latest)).collect()
    }
}

/// The first and the last of `times`.
fn bounds(times: &[i64]) -> (i64, i64) {
    times
        .iter()
        .fold((i64::MAX, i64::MIN), |(first, last), &time| (first.min(time), last.max(time)))
}

/// Cycles of matrix work that a wave keeps back to cover for its neighbour on the SIMD.
fn cover(clock: Clock) -> i64 {
    (COVERING_SLOTS * clock.slot_cycles).min(clock.period() / 4)
}

/// Staggers the waves that share a SIMD. Left alone, the older one would run on to the barrier, and
/// nothing would fill the other's stalls. So a wave yields for its last matrix instructions before
/// each barrier, and issues those only while its neighbour is moving data.
///
/// In a paced loop each wave can fill the other's stalls throughout. Its priority then falls in ever
/// shorter stages, so that the wave behind catches up, and both reach the barrier together.
pub(super) fn stagger(clock: Clock, is_paced: bool, placed: &mut Vec<Placed>) {
    let is_barrier = |placed: &&Placed| {
        matches!(placed.step.action, Action::Ready { .. } | Action::Free | Action::Barrier)
    };
    let barriers: Vec<_> = placed.iter().filter(is_barrier).map(|barrier| barrier.slot).collect();
    for &slot in &barriers {
        let since = barriers
            .iter()
            .map(|other| (slot - other - 1).rem_euclid(clock.slots) + 1)
            .min()
            .unwrap_or(0);
        // By level, the slots before the barrier at which it starts.
        let stages = match (cover(clock) / clock.slot_cycles).min(since / 2) {
            _ if is_paced && since >= 16 => vec![since / 16, since / 4, since * 5 / 8, -1],
            yielding @ 2.. => vec![yielding, -1],
            _ => continue,
        };
        for (before, level) in stages.into_iter().zip(0..) {
            let step = Step { action: Action::Priority { level }, ahead: 0 };
            placed.push(Placed { slot: (slot - before).rem_euclid(clock.slots), step });
        }
    }
}
