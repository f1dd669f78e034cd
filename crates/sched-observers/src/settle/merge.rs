//! Saves wait instructions by letting one wait also cover what the next is for.
//!
//! If at most `n` operations may remain at a later wait, and `k` start in between, then waiting for
//! `n - k` at the earlier one makes the later needless. That is free when the operations concerned
//! are sure to be over by then.

use std::ops::Range;

use gpu_arch::{Counter, Kind, Processor};

use crate::flow::{Solver, Step};

/// The clocks after which an operation is taken to be over.
#[derive(Clone, Copy, Debug)]
pub(super) struct Latencies {
    pub(super) lds: u32,
    pub(super) memory: u32,
}

/// Merges the waits that `solver` has added.
pub(super) fn merge_waits(solver: &mut Solver, processor: Processor, latencies: Latencies) {
    for (steps, repeats) in solver.graph.traces() {
        if solver.added[steps.clone()].iter().filter(|added| !added.wait.is_empty()).count() < 2 {
            continue;
        }
        let times = issue_times(&solver.steps[steps.clone()], processor);
        for (counter, latency) in [(Counter::Ds, latencies.lds), (Counter::Load, latencies.memory)]
        {
            let timeline = Timeline { steps: steps.clone(), times: &times, repeats };
            merge_counter(solver, &timeline, processor, counter, latency);
        }
    }
}

struct Timeline<'a> {
    steps: Range<usize>,
    /// The earliest clock at which each step issues, and lastly the trace's length.
    times: &'a [i64],
    repeats: bool,
}

fn issue_times(steps: &[Step], processor: Processor) -> Vec<i64> {
    // An issue slot and a matrix pass each take a turn.
    let unit = i64::from(processor.timings().turn);
    let (mut now, mut matrix_free) = (0, 0);
    let mut times = Vec::with_capacity(steps.len() + 1);
    for step in steps {
        times.push(now);
        if step.kinds.contains(Kind::Matrix) {
            now = i64::max(now, matrix_free);
            matrix_free = now + unit * i64::from(step.passes);
        }
        now += unit * i64::from(step.opcode.is_some());
    }
    times.push(now.max(matrix_free));
    times
}

fn merge_counter(
    solver: &mut Solver,
    timeline: &Timeline,
    processor: Processor,
    counter: Counter,
    latency: u32,
) {
    let Timeline { steps, times, repeats } = timeline;
    let counts = |step: &Step| {
        step.event.is_some_and(|event| event.counts(processor).iter().any(|c| c.counter == counter))
    };
    let starts: Vec<i64> = (solver.steps[steps.clone()].iter().zip(*times))
        .filter_map(|(step, &time)| counts(step).then_some(time))
        .collect();
    // The clock at which the trace's operation `number` starts. Those before the trace are negative.
    let start_of = |number: i64| match starts.len() as i64 {
        total if number >= 0 || (*repeats && total > 0) => {
            starts[number.rem_euclid(total) as usize]
                + number.div_euclid(total) * times[steps.len()]
        }
        _ => 0,
    };
    // The last wait instruction that could take this counter, and the operations started before it.
    let mut anchor: Option<(usize, i64)> = None;
    let mut started = 0;
    for index in steps.clone() {
        let added = solver.added[index].wait;
        if let (Some(count), Some((earlier, started_then))) = (added.get(counter), anchor) {
            let last_awaited = started - i64::from(count) - 1;
            let now = times[earlier - steps.start];
            if last_awaited < started_then && now - start_of(last_awaited) >= latency.into() {
                let moved = (started_then - last_awaited - 1) as u32;
                for (index, count) in [(index, None), (earlier, Some(moved))] {
                    for pause in [&mut solver.added[index], &mut solver.steps[index].pause] {
                        match count {
                            Some(count) => pause.wait.require(counter, count),
                            None => pause.wait = pause.wait.without(counter),
                        }
                    }
                }
            }
        }
        // One instruction can wait on both of the counters merged here.
        let left = solver.added[index].wait;
        if left.get(Counter::Ds).or(left.get(Counter::Load)).is_some() {
            anchor = Some((index, started));
        }
        if counts(&solver.steps[index]) {
            started += 1;
            let in_order = solver.steps[index].event.into_iter().flat_map(|e| e.counts(processor));
            anchor = anchor.filter(|_| in_order.clone().all(|count| count.in_order_with.is_some()));
        }
    }
}
