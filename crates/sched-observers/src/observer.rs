//! The protocol that every observer follows.

use isa::{Instruction, InstructionStatus};

/// Follows a stream of instructions, and prices the next one before a scheduler commits to it.
///
/// For each instruction that is scheduled, every observer's `peek` runs, then every `modify`, then
/// every `observe`. Candidates that lose are only peeked. Registers are physical by then.
pub trait Observer {
    /// Combines into `status` what `instruction` would need or cost if it were scheduled next.
    ///
    /// `status` holds the findings of the observers before this one. Those that add waits and nops
    /// come first, so that those that predict time can charge for them. This is the scheduler's
    /// innermost call: it should not allocate.
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus);

    /// Completes `instruction` with what `peek` asked for. `status` is that of all observers.
    fn modify(&self, _instruction: &mut Instruction, _status: &InstructionStatus) {}

    /// Records that the completed `instruction` is scheduled. `status` is that of all observers.
    fn observe(&mut self, instruction: &Instruction, status: &InstructionStatus);
}
