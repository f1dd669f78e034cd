//! Instructions that hold their wave for more than one slot.

use gpu_arch::{Generation, OpcodeClass, OpcodeFlags, Processor};
use isa::{Instruction, InstructionStatus};

use crate::Observer;

/// Charges the issue time that an instruction takes wherever it stands. The figures are those of
/// the simulator's timing model.
#[derive(Clone, Copy, Debug)]
pub struct IssueObserver {
    processor: Processor,
}

impl IssueObserver {
    /// An observer for `processor`.
    pub fn new(processor: Processor) -> Self {
        Self { processor }
    }
}

impl Observer for IssueObserver {
    #[inline]
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        let Some(opcode) = instruction.opcode() else { return };
        let additional = match opcode.class() {
            OpcodeClass::Trans => 3,
            OpcodeClass::Matrix => {
                (self.processor == Processor::Gfx950 && opcode.is(OpcodeFlags::SCALED)).into()
            }
            class if class.is_vector_memory() || opcode.is(OpcodeFlags::BARRIER) => {
                (self.processor.generation() == Generation::Gfx9).into()
            }
            _ => 0,
        };
        status.additional_cycles = status.additional_cycles.max(additional);
    }

    fn observe(&mut self, _: &Instruction, _: &InstructionStatus) {}
}
