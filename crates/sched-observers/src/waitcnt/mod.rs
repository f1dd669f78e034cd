//! Counted waits for memory operations.

mod queue;
mod tracker;

use gpu_arch::{Processor, Target};
use isa::{Instruction, InstructionStatus};

pub(crate) use tracker::WaitTracker;

use crate::{
    Observer,
    flow::{Step, Strictness, Tracker},
};

/// Asks for the loosest wait that lets an instruction use its registers and LDS regions.
///
/// An LDS access waits for loads to LDS that overlap its `Lds` extra operands. A barrier, or a
/// record with extra operands and no operation, waits for all accesses that overlap its own. An
/// access or barrier without such operands counts as touching all of LDS.
#[derive(Clone, Debug)]
pub struct WaitcntObserver {
    processor: Processor,
    tracker: WaitTracker,
}

impl WaitcntObserver {
    /// An observer with nothing in flight.
    pub fn new(target: Target) -> Self {
        let processor = target.processor();
        let tracker = WaitTracker::new(processor, Strictness::Cautious);
        Self { processor, tracker }
    }

    /// Takes on what is in flight on another path to the same place. Returns whether that was
    /// anything, so that a loop can be observed again until it is not.
    pub fn join(&mut self, other: &Self) -> bool {
        self.tracker.join(&other.tracker)
    }

    pub(crate) fn peek_step(&self, step: &Step, status: &mut InstructionStatus) {
        if self.tracker.ignores(step) {
            self.tracker
                .busy_counters()
                .for_each(|counter| status.raise_wait_length(counter, self.tracker.depth(counter)));
        } else {
            self.peek_concerned(step, status);
        }
    }

    #[inline(never)]
    fn peek_concerned(&self, step: &Step, status: &mut InstructionStatus) {
        let mut wait = self.tracker.need(step).wait;
        status.wait.combine(wait);
        wait.combine(step.pause.wait);
        let left =
            |counter| self.tracker.depth(counter).min(wait.get(counter).unwrap_or(255) as u8);
        for counter in self.tracker.busy_counters() {
            status.raise_wait_length(counter, left(counter));
        }
        let counts = step.event.map_or(&[][..], |event| event.counts(self.processor));
        for counter in counts.iter().map(|count| count.counter) {
            let limit = counter.max(self.processor).unwrap_or(0);
            status.raise_wait_length(counter, left(counter).saturating_add(1).min(limit));
        }
    }

    pub(crate) fn observe_step(&mut self, step: &Step) {
        if !self.tracker.ignores(step) {
            self.tracker.advance(step, 0);
        }
    }
}

impl Observer for WaitcntObserver {
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        self.peek_step(&Step::new(instruction, self.processor), status);
    }

    fn modify(&self, instruction: &mut Instruction, status: &InstructionStatus) {
        instruction.add_wait(status.wait);
    }

    fn observe(&mut self, instruction: &Instruction, _status: &InstructionStatus) {
        self.observe_step(&Step::new(instruction, self.processor));
    }
}
