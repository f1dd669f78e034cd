//! The matrix unit, as rules on what may issue beside it.

use gpu_arch::{OpcodeClass, Processor};
use isa::{
    CoexecCategory::{self, Lds, Scalar, Valu, ValuTrans, Vmem, Xdl, XdlScale},
    DisallowedCoexec, Instruction, InstructionStatus,
};

use super::{
    course, lead_in,
    matrix::{Durations, PreviousOperands},
    stall_at_least,
};
use crate::Observer;

const NOT_SCALAR: &[CoexecCategory] = &[Xdl, XdlScale, Valu, ValuTrans, Vmem, Lds];

/// Only scalar instructions issue in the slot after an MFMA, and no other MFMA until its passes
/// have run. A scaled MFMA first takes one more slot, in which nothing issues.
#[derive(Clone, Debug)]
pub struct MatrixCoexecObserver {
    durations: Durations,
    /// Counted from the next free slot.
    disallowed: DisallowedCoexec,
    previous: PreviousOperands,
}

impl MatrixCoexecObserver {
    /// An idle unit.
    pub fn new(processor: Processor) -> Self {
        Self {
            durations: Durations::new(processor),
            disallowed: DisallowedCoexec::default(),
            previous: PreviousOperands::default(),
        }
    }

    /// What a matrix instruction forbids, counted from the slot in which it issues.
    fn shadow(&self, instruction: &Instruction) -> DisallowedCoexec {
        let mut shadow = DisallowedCoexec::default();
        let scale_slots = u32::from(instruction.category() == XdlScale);
        if scale_slots > 0 {
            shadow.forbid(1, &[Scalar]);
        }
        (1..=1 + scale_slots).for_each(|slot| shadow.forbid(slot, NOT_SCALAR));
        (1..self.durations.get(instruction)).for_each(|slot| shadow.forbid(slot, &[Xdl, XdlScale]));
        shadow
    }
}

impl Observer for MatrixCoexecObserver {
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        let (lead_in, category) = (lead_in(instruction, status), instruction.category());
        let mut stall = status.stall_cycles;
        while self.disallowed.forbids(lead_in + stall, category) {
            stall += 1;
        }
        stall_at_least(status, stall);
        if instruction.class() == Some(OpcodeClass::Matrix) {
            self.previous.count_reuse(instruction, status);
            status.disallowed_coexec.combine(&self.shadow(instruction), 0);
        }
    }

    fn observe(&mut self, instruction: &Instruction, status: &InstructionStatus) {
        let (issue, end) = course(instruction, status);
        self.disallowed.advance(issue);
        if instruction.class() == Some(OpcodeClass::Matrix) {
            self.durations.learn(instruction);
            self.previous.remember(instruction);
        }
        self.disallowed.combine(&status.disallowed_coexec, 0);
        self.disallowed.advance(end - issue);
    }
}
