//! Asking the observers now, for callers who schedule by hand.

use isa::{Instruction, InstructionStatus, Operand};
use sched_observers::Observers;

use super::Context;
use crate::schedule::{self, Marker};

/// Observers that have seen the first instructions in source order.
pub(super) struct Preview {
    observers: Observers,
    seen_instructions: usize,
    seen_values: usize,
}

impl Preview {
    /// Arguments and ids get their places at `finish`; until then any place will do.
    fn place_sources(&mut self, instruction: &Instruction) {
        let registers = self.observers.registers_mut();
        let sources = instruction.reads().filter_map(Operand::virtual_register);
        let trial = registers.trial(sources, &mut InstructionStatus::default());
        if trial.values().next().is_some() {
            registers.commit(&trial);
        }
    }
}

impl Context {
    /// What `instruction` would need and cost if it ran after everything emitted so far, in source
    /// order. It changes nothing in the kernel.
    ///
    /// Last uses are not known yet, so a value counts as live until its tag is deleted.
    pub fn peek(&mut self, instruction: &Instruction) -> InstructionStatus {
        let preview = self.preview.get_or_insert_with(|| {
            let options =
                schedule::observer_options(&self.options, self.target, self.kernel.waves());
            let mut observers = Observers::new(self.target, &options);
            self.observers.iter().for_each(|make| observers.add(make()));
            Box::new(Preview { observers, seen_instructions: 0, seen_values: 0 })
        });
        for value in &self.values[preview.seen_values..] {
            let register = value.register;
            preview.observers.registers_mut().declare(
                register.file(),
                register.count(),
                value.options,
            );
        }
        preview.seen_values = self.values.len();
        for earlier in &self.instructions[preview.seen_instructions..] {
            match Marker::of(earlier) {
                Some(Marker::Release) => {
                    let released = earlier.extra_srcs().iter().filter_map(|r| r.virtual_register());
                    released.for_each(|register| preview.observers.registers_mut().free(register));
                }
                Some(_) => {}
                // One that the observers refuse is `finish`'s to report.
                None => {
                    preview.place_sources(earlier);
                    let _ = preview.observers.schedule(&mut earlier.clone());
                }
            }
        }
        preview.seen_instructions = self.instructions.len();
        preview.place_sources(instruction);
        preview.observers.peek(instruction)
    }

    /// Appends an instruction that keeps its place: nothing is moved across it.
    pub fn schedule(&mut self, instruction: Instruction) {
        self.fence();
        self.emit(instruction);
        self.fence();
    }
}
