//! The observer that refuses what a target cannot run.

use gpu_arch::Processor;
use isa::{Instruction, InstructionStatus};

use crate::Observer;

/// Reports an opcode from another processor's table, the wrong number of operands, or a write to a
/// constant or a read-only register.
#[derive(Clone, Copy, Debug)]
pub struct SupportedInstructionObserver {
    processor: Processor,
}

impl SupportedInstructionObserver {
    /// An observer for `processor`.
    pub fn new(processor: Processor) -> Self {
        Self { processor }
    }
}

impl Observer for SupportedInstructionObserver {
    #[inline]
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        let Some(opcode) = instruction.opcode() else { return };
        let (given, rows) = (instruction.operands().len(), opcode.operands());
        let error = if opcode.processor() != self.processor {
            format!("`{opcode}` is from {}'s table, not {}'s", opcode.processor(), self.processor)
        } else if given != rows.len()
            && !(rows.iter().filter(|row| !row.optional).count()..rows.len()).contains(&given)
        {
            format!("`{opcode}` takes {} operands, and has {given}", rows.len())
        } else if let Some(dst) = instruction.unwritable_dst() {
            format!("`{opcode}` cannot write to {:?}", dst.value())
        } else {
            return;
        };
        status.errors.push(error.into());
    }

    fn observe(&mut self, _: &Instruction, _: &InstructionStatus) {}
}
