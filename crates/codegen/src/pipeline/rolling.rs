//! Refills buffers piece by piece, where a whole one is never free for long enough.
//!
//! That is so where the L1 is busy all the time, and the LDS holds only one or two tiles. The loads
//! then follow one another at an even pace, in the order in which their [pieces](Pieces) are
//! read. Each needs a barrier on either side:
//!
//! ```text
//! last read of the old piece ── barrier ── load ──── arrival ── barrier ── first read of the new one
//!                            └─ a gap ──┘                    └─ a gap ──┘
//! ```
//!
//! One barrier serves every gap that it lies in, whichever tile that is for. So the loads are shifted
//! together to where the fewest barriers serve all gaps.
//!
//! For example, a line of 512 `fp6` is three planes, and four steps of 96 bytes read it. The first
//! plane is free after the second step, and is loaded for the next tile during the other two.
//!
//! All times here count slots.

use super::{Clock, Placed, Timed, fills, registers, waves_per_simd};
use crate::tile::{Action, BlockId, Copy, Destination, Kernel, Pieces, Pipeline, Uses};

/// One load of each wave, for tile 0.
struct Load {
    stream: usize,
    vector: u32,
    /// For how many cycles it has the L1.
    cycles: i64,
    /// The first slot in which a barrier finds the old piece read, and that of the new one's first read.
    free: i64,
    needed: i64,
    /// From the tile's first load.
    delay: i64,
}

/// The slots from `first` to `last`, of which one must have a barrier.
#[derive(Clone, Copy)]
struct Gap {
    first: i64,
    last: i64,
}

/// Whether the loop `body`, which computes nothing but products, is better refilled so.
pub(super) fn applies(kernel: &Kernel, pipeline: &Pipeline, body: BlockId, clock: Clock) -> bool {
    let (timings, period) = (kernel.processor().timings(), clock.period());
    let copies = pipeline.streams.iter().map(|stream| {
        let is_steady =
            stream.destination == Destination::Lds(stream.load) && stream.motion.is_some();
        let copy = kernel[stream.load].as_copy().filter(|copy| copy.is_direct && !copy.is_tensor);
        copy.filter(|_| is_steady && kernel.has_descriptor(stream.load))
    });
    let Some(copies) = copies.collect::<Option<Vec<_>>>() else { return false };
    let loads: i64 = copies.iter().map(|copy| i64::from(copy.loads_per_tile())).sum();
    let fetching = |copy: &&Copy| i64::from(copy.loads_per_tile()) * l1_cycles(kernel, copy);
    let refilling = copies.iter().map(fetching).sum::<i64>() + i64::from(timings.cache_latency);
    let reading = period * 3 / 4 + i64::from(timings.allowances.busy_lds);
    // A second workgroup would fill the stalls.
    let is_alone = registers::are_sums_many(kernel, body)
        && 2 * kernel.lds_bytes(&kernel.fills(body), pipeline.buffers)
            > kernel.target.limits().lds_bytes.into();
    is_alone
        && loads <= clock.slots
        && reading + refilling > i64::from(pipeline.buffers) * period
        && pipeline.buffers <= 2
}

/// The cycles for which one load of `copy` by every wave has the L1.
fn l1_cycles(kernel: &Kernel, copy: &Copy) -> i64 {
    let timings = kernel.processor().timings();
    let lines = copy.loads.cache_lines(copy.access.contiguous, copy.access.ty.bits());
    i64::from(kernel.waves * lines * timings.line_bytes / timings.l1_rate)
}

/// The barriers and loads around `reads`, unless no piece is free for long enough either.
pub(super) fn place(
    kernel: &Kernel,
    uses: &Uses,
    pipeline: &Pipeline,
    clock: Clock,
    reads: &[Timed],
) -> Option<Vec<Placed>> {
    let streams = 0..pipeline.streams.len();
    let mut loads: Vec<_> =
        streams.flat_map(|stream| loads_of(kernel, uses, pipeline, stream, clock, reads)).collect();
    loads.sort_by_key(|load| (load.needed, load.free));
    pace(&mut loads, clock);

    let earliest = loads.iter().map(|load| load.free + 1 - load.delay).max()?;
    let latest = loads.iter().map(|load| load.needed - 1 - load.delay).min()?;
    let timings = kernel.processor().timings();
    // Loads queue, and some go on to memory.
    let wanted = (timings.cache_latency * 3 / 2).div_ceil(clock.slot_cycles as u32);
    let latency = i64::from(wanted).min(latest - earliest);
    if latency < 1 {
        return None;
    }
    let gaps = |start: i64, load: &Load| {
        let time = start + load.delay;
        [
            Gap { first: load.free, last: time - 1 },
            Gap { first: time + latency, last: load.needed - 1 },
        ]
    };
    let with_barriers = |start| {
        (start, barriers(loads.iter().flat_map(|load| gaps(start, load)).collect(), clock.slots))
    };
    let (start, barriers) =
        (earliest..=latest - latency).map(with_barriers).min_by_key(|(_, found)| found.len())?;

    let mut placed: Vec<Placed> = Vec::new();
    let at = |slot: i64, action| clock.place(Timed { time: slot * clock.slot_cycles, action });
    let mut previous = start + loads.last()?.delay - clock.slots;
    for (position, load @ &Load { stream, vector, delay, .. }) in loads.iter().enumerate() {
        let marks = [Action::Release { stream, vector }, Action::Await { stream, vector }];
        for (Gap { last, .. }, mark) in gaps(start, load).into_iter().zip(marks) {
            let since = barriers.iter().map(|slot| (last - slot).rem_euclid(clock.slots)).min()?;
            placed.push(at(last - since, mark));
        }
        let time = start + delay;
        placed.push(at((time - 1).max(previous + 1), Action::Aim { stream, vector }));
        placed.push(at(time, Action::Load { stream, vector }));
        if loads[position + 1..].iter().all(|later| later.stream != stream) {
            placed.push(at(time, Action::Advance { stream }));
        }
        previous = time;
    }
    // A barrier is for the furthest tile that it serves, so that it comes in the prologue whenever
    // one of its marks does.
    for slot in barriers {
        let marks = placed.iter().filter(|mark| mark.slot == slot && mark.step.action.is_mark());
        if let Some(ahead) = marks.map(|mark| mark.step.ahead).max() {
            placed.push(at(slot - i64::from(ahead) * clock.slots, Action::Barrier));
        }
    }
    if waves_per_simd(kernel) > 1 {
        fills::stagger(clock, false, &mut placed);
    }
    Some(placed)
}

/// The loads of the stream at `stream`, not yet paced.
fn loads_of(
    kernel: &Kernel,
    uses: &Uses,
    pipeline: &Pipeline,
    stream: usize,
    clock: Clock,
    reads: &[Timed],
) -> Vec<Load> {
    let fill = pipeline.streams[stream].load;
    let Some(copy) = kernel[fill].as_copy() else { return Vec::new() };
    let pieces = Pieces::new(kernel, uses, fill);
    let needs = |&Timed { time, action }: &Timed| match action {
        Action::Part { op, part } | Action::ReadKept { op, part, .. } => {
            Some((time.div_euclid(clock.slot_cycles), pieces.needed(op, part)))
        }
        _ => None,
    };
    let needs: Vec<_> = reads.iter().filter_map(needs).collect();
    // A load overwrites what was last read this many tiles earlier, or more.
    let distance = match (kernel.lds_buffers(fill, pipeline.buffers), copy.batch) {
        (buffers, 1) => buffers,
        (buffers, batch) => (buffers - 2) * batch + 2,
    };
    let latency = kernel.processor().timings().allowances.busy_lds;
    let reading = i64::from(latency.div_ceil(clock.slot_cycles as u32));
    let load = |vector| {
        let slots = needs.iter().filter(|(_, loads)| loads.contains(&vector)).map(|need| need.0);
        // What nothing reads counts as read in the first slot.
        let (first, last) = (slots.clone().min().unwrap_or(0), slots.max().unwrap_or(0));
        let free = last + reading - i64::from(distance) * clock.slots;
        Load { stream, vector, cycles: l1_cycles(kernel, copy), free, needed: first, delay: 0 }
    };
    (0..copy.loads_per_tile()).map(load).collect()
}

/// Spaces the loads so that the L1 is idle for a fifth of the time, or less if they would take more
/// than a period. Each has a slot of its own, since all of them need M0.
fn pace(loads: &mut [Load], clock: Clock) {
    let (total, count) = (loads.iter().map(|load| load.cycles).sum::<i64>(), loads.len() as i64);
    let span = (total * 5 / 4 / clock.slot_cycles).min(clock.slots);
    let (mut before, mut previous) = (0, -1);
    for (load, position) in loads.iter_mut().zip(0..) {
        load.delay = (before * span / total).clamp(previous + 1, clock.slots - count + position);
        (before, previous) = (before + load.cycles, load.delay);
    }
}

/// Slots of a body with `slots` of them, such that each of `gaps` has one: at most one more than the
/// fewest. The first ends the shortest gap, and each further one the next gap that has none yet.
fn barriers(mut gaps: Vec<Gap>, slots: i64) -> Vec<i64> {
    let Some(&Gap { last: origin, .. }) = gaps.iter().min_by_key(|gap| gap.last - gap.first) else {
        return Vec::new();
    };
    for gap in &mut gaps {
        let last = (gap.last - origin).rem_euclid(slots);
        *gap = Gap { first: last - (gap.last - gap.first), last };
    }
    gaps.sort_unstable_by_key(|gap| gap.last);
    let mut found = vec![0];
    for gap in gaps {
        if found.last().is_some_and(|&last| last < gap.first) {
            found.push(gap.last);
        }
    }
    found.into_iter().map(|slot| (slot + origin).rem_euclid(slots)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_gap_gets_a_barrier_and_at_most_one_is_needless() {
        const SLOTS: i64 = 10;
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let gap = |_| {
                let first = rng.i64(-25..25);
                Gap { first, last: first + rng.i64(0..12) }
            };
            let gaps: Vec<_> = (0..8).map(gap).collect();
            let serves = |chosen: u32| {
                let has_barrier = |slot: i64| chosen >> slot.rem_euclid(SLOTS) & 1 == 1;
                gaps.iter().all(|gap| (gap.first..=gap.last).any(has_barrier))
            };
            let found = barriers(gaps.clone(), SLOTS);
            assert!(serves(found.iter().map(|slot| 1 << slot).sum()));
            let fewest =
                (0..1 << SLOTS).filter(|&chosen| serves(chosen)).map(u32::count_ones).min();
            assert!(found.len() as u32 <= fewest.unwrap() + 1);
        }
    }
}
