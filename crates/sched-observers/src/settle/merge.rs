//! Saves wait instructions by letting one wait also cover what the next is for.
//!
//! If at most `n` operations may remain at a later wait, and `k` start in between, then waiting for
//! `n - k` at the earlier one makes the later needless. That is free when the operations concerned
//! are sure to be over by then.

use gpu_arch::{Counter, Event, Kind, Processor};

use crate::flow::{Solver, Trace};

/// The clocks after which an operation is taken to be over.
#[derive(Clone, Copy, Debug)]
pub(super) struct Latencies {
    pub(super) lds: u32,
    pub(super) memory: u32,
}

/// Merges the waits that `solver` has added.
pub(super) fn merge_waits(solver: &mut Solver, processor: Processor, latencies: Latencies) {
    for trace in solver.graph.traces() {
        let waits: Vec<usize> =
            solver.added.range(trace.steps.clone()).map(|(&index, _)| index).collect();
        if waits.len() < 2 {
            continue;
        }
        let timeline = Timeline::new(solver, trace, processor);
        for (counter, latency) in [(Counter::Ds, latencies.lds), (Counter::Load, latencies.memory)]
        {
            let starts = timeline.starts(processor, counter);
            merge_counter(solver, &timeline, &waits, &starts, counter, latency);
        }
    }
}

/// When the steps of a trace issue, at the earliest.
struct Timeline {
    first: usize,
    /// The clock of each step, and lastly the trace's length.
    times: Vec<i64>,
    /// The steps that start an operation which some counter counts.
    events: Vec<(usize, Event)>,
    repeats: bool,
}

/// The start of an operation that one counter counts.
struct Start {
    step: usize,
    is_ordered: bool,
}

impl Timeline {
    fn new(solver: &Solver, trace: Trace, processor: Processor) -> Self {
        let Trace { blocks, steps, repeats } = trace;
        // An issue slot and a matrix pass each take a turn.
        let unit = i64::from(processor.timings().turn);
        let (first, mut now, mut matrix_free) = (steps.start, 0, 0);
        let (mut times, mut events) = (Vec::with_capacity(steps.len() + 1), Vec::new());
        for (index, step) in solver.steps_of(blocks) {
            times.push(now);
            if step.kinds.contains(Kind::Matrix) {
                now = i64::max(now, matrix_free);
                matrix_free = now + unit * i64::from(step.passes);
            } else if let Some(event) = step.event {
                events.push((index, event));
            }
            now += unit * i64::from(step.opcode.is_some());
        }
        times.push(now.max(matrix_free));
        Self { first, times, events, repeats }
    }

    fn time_of(&self, step: usize) -> i64 {
        self.times[step - self.first]
    }

    fn starts(&self, processor: Processor, counter: Counter) -> Vec<Start> {
        let start = |&(step, event): &(usize, Event)| {
            let counts = event.counts(processor);
            let is_ordered = counts.iter().all(|count| count.in_order_with.is_some());
            counts
                .iter()
                .any(|count| count.counter == counter)
                .then_some(Start { step, is_ordered })
        };
        self.events.iter().filter_map(start).collect()
    }

    /// The clock at which operation `number` of `starts` starts. Those before the trace are negative.
    fn start_of(&self, starts: &[Start], number: i64) -> i64 {
        match starts.len() as i64 {
            total if number >= 0 || (self.repeats && total > 0) => {
                self.time_of(starts[number.rem_euclid(total) as usize].step)
                    + number.div_euclid(total) * self.times[self.times.len() - 1]
            }
            _ => 0,
        }
    }
}

fn merge_counter(
    solver: &mut Solver,
    timeline: &Timeline,
    waits: &[usize],
    starts: &[Start],
    counter: Counter,
    latency: u32,
) {
    // The last wait instruction that could take this counter, and the operations started before it.
    let mut anchor: Option<(usize, i64)> = None;
    let mut started = 0;
    for &index in waits {
        while let Some(start) = starts.get(started as usize).filter(|start| start.step < index) {
            anchor = anchor.filter(|_| start.is_ordered);
            started += 1;
        }
        let mut left = solver.added[&index].wait;
        if let (Some(count), Some((earlier, started_then))) = (left.get(counter), anchor) {
            let last_awaited = started - i64::from(count) - 1;
            let age = || timeline.time_of(earlier) - timeline.start_of(starts, last_awaited);
            if last_awaited < started_then && age() >= latency.into() {
                let moved = (started_then - last_awaited - 1) as u32;
                solver.change_wait(earlier, |wait| wait.with(counter, moved));
                solver.change_wait(index, |wait| wait.without(counter));
                left = left.without(counter);
            }
        }
        // One instruction can wait on both of the counters merged here.
        if left.get(Counter::Ds).or(left.get(Counter::Load)).is_some() {
            anchor = Some((index, started));
        }
    }
}
