//! The observer that keeps what was scheduled.

use std::fmt::Write;

use isa::{Instruction, InstructionStatus, Labels};

use crate::Observer;

/// Keeps each instruction with its status, so that a failed kernel leaves a partial listing.
#[derive(Clone, Debug, Default)]
pub struct ListingObserver {
    scheduled: Vec<(Instruction, InstructionStatus)>,
}

impl ListingObserver {
    /// One line for each instruction so far, with its status as a comment.
    pub fn text(&self, labels: &Labels) -> String {
        self.scheduled.iter().fold(String::new(), |mut text, (instruction, status)| {
            let _ = writeln!(text, "{:60} ; {status}", one_line(instruction, labels));
            text
        })
    }
}

/// An instruction with all its attached parts on one line.
pub(crate) fn one_line(instruction: &Instruction, labels: &Labels) -> String {
    let text = instruction.display(labels).to_string();
    text.lines().map(str::trim).collect::<Vec<_>>().join(" / ")
}

impl Observer for ListingObserver {
    fn peek(&self, _: &Instruction, _: &mut InstructionStatus) {}

    fn observe(&mut self, instruction: &Instruction, status: &InstructionStatus) {
        self.scheduled.push((instruction.clone(), status.clone()));
    }
}
