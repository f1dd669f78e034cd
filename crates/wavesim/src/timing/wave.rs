//! One wave's place in its trace, its wait counters, and the record of what it issued.

use std::{collections::VecDeque, ops::Range};

use gpu_arch::Counter;

use super::{Cause, trace::Step, work::Operand};

/// When one step ran. It waited from its predecessor's `released` until `issued`.
#[derive(Clone, Debug)]
pub(super) struct Issue {
    pub(super) issued: u64,
    /// When the wave could go on. Anything past the instruction's own turn is a stall.
    pub(super) released: u64,
    /// When its unit worked on it.
    pub(super) busy: Range<u64>,
    pub(super) before: Cause,
    pub(super) after: Cause,
}

pub(super) struct Wave<'a> {
    pub(super) steps: &'a [Step],
    /// One entry for each step so far.
    pub(super) log: Vec<Issue>,
    pub(super) simd: usize,
    pub(super) workgroup: usize,
    /// When it reached its next step.
    pub(super) since: u64,
    /// Barriers that it has arrived at.
    pub(super) arrivals: u32,
    pub(super) at_barrier: bool,
    /// For each counter, when its latest operations finish, in rising order.
    finishes: [VecDeque<u64>; Counter::ALL.len()],
}

impl<'a> Wave<'a> {
    pub(super) fn new(steps: &'a [Step], simd: usize, workgroup: usize) -> Self {
        Self {
            steps,
            log: Vec::with_capacity(steps.len()),
            simd,
            workgroup,
            since: 0,
            arrivals: 0,
            at_barrier: false,
            finishes: Default::default(),
        }
    }

    pub(super) fn next_step(&self) -> Option<&'a Step> {
        self.steps.get(self.log.len())
    }

    /// When `operand` is ready, if control came by way of the instruction that writes it.
    pub(super) fn has(&self, operand: Option<Operand>) -> u64 {
        let Some(operand) = operand else { return 0 };
        let position = self.log.len().checked_sub(operand.distance.into());
        let writer = position.filter(|&position| self.steps[position].index == operand.writer);
        writer.map_or(0, |position| self.log[position].busy.start + u64::from(operand.latency))
    }

    /// When `counter` is at most `count`.
    pub(super) fn drained_to(&self, counter: Counter, count: u32) -> u64 {
        self.finishes[counter as usize].iter().nth_back(count as usize).copied().unwrap_or(0)
    }

    /// Counts an operation that is issued at `now` and finishes at `finished`.
    pub(super) fn count(&mut self, counter: Counter, now: u64, finished: u64) {
        let finishes = &mut self.finishes[counter as usize];
        while finishes.pop_front_if(|&mut earlier| earlier <= now).is_some() {}
        if finishes.back().is_none_or(|&last| last <= finished) {
            finishes.push_back(finished);
        } else {
            finishes.insert(finishes.partition_point(|&earlier| earlier <= finished), finished);
        }
    }

    /// When it has ended and all its operations have finished.
    pub(super) fn finished(&self) -> u64 {
        let counted = self.finishes.iter().filter_map(|finishes| finishes.back().copied());
        counted.chain(self.log.iter().map(|issue| issue.busy.end)).fold(self.since, u64::max)
    }
}
