//! The matrix unit, as a countdown.

use gpu_arch::{OpcodeClass, OpcodeFlags, Processor, ValueType};
use isa::{Instruction, InstructionStatus, Modifier, Opcode, Operand};

use super::{course, lead_in, slot_clocks, stall_at_least};
use crate::Observer;

/// Holds an MFMA or WMMA back until the one before has run its passes, and vector arithmetic until
/// it may overlap that one.
#[derive(Clone, Debug)]
pub struct MatrixObserver {
    durations: Durations,
    /// Slots until the unit is free.
    busy: u32,
    /// How many of the last of those slots vector arithmetic can share.
    shared: u32,
    previous: PreviousOperands,
}

impl MatrixObserver {
    /// An idle unit.
    pub fn new(processor: Processor) -> Self {
        let durations = Durations::new(processor);
        Self { durations, busy: 0, shared: 0, previous: PreviousOperands::default() }
    }
}

impl Observer for MatrixObserver {
    #[inline]
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        let Some(opcode) = instruction.opcode() else { return };
        let held = match opcode.class() {
            OpcodeClass::Matrix => {
                self.previous.count_reuse(instruction, status);
                self.busy
            }
            class if self.busy == 0 || !class.is_vector_alu() => return,
            _ if is_packed_f32(opcode) => self.busy,
            _ => self.busy.saturating_sub(self.shared),
        };
        stall_at_least(status, held.saturating_sub(lead_in(instruction, status)));
    }

    #[inline]
    fn observe(&mut self, instruction: &Instruction, status: &InstructionStatus) {
        if instruction.class() == Some(OpcodeClass::Matrix) {
            let slots = self.durations.learn(instruction);
            self.busy = slots.saturating_sub(1 + status.additional_cycles);
            let timings = self.durations.processor.timings();
            let opens = timings.vector_into_matrix.filter(|_| !instruction.is(OpcodeFlags::DOUBLE));
            self.shared =
                opens.map_or(0, |clocks| self.busy.saturating_sub(timings.turns(clocks) - 1));
            self.previous.remember(instruction);
        } else if self.busy > 0 {
            self.busy = self.busy.saturating_sub(course(instruction, status).1);
        }
    }
}

fn is_packed_f32(opcode: Opcode) -> bool {
    opcode.operands().first().is_some_and(|result| result.value_type == ValueType::PackedF32)
}

/// The A and B of the last matrix instruction.
#[derive(Clone, Debug, Default)]
pub(super) struct PreviousOperands([Option<Operand>; 2]);

impl PreviousOperands {
    pub(super) fn remember(&mut self, instruction: &Instruction) {
        self.0 = [0, 1].map(|source| instruction.srcs().get(source).copied());
    }

    pub(super) fn count_reuse(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        let same = self.0.iter().zip(instruction.srcs()).filter(|(old, new)| **old == Some(**new));
        status.reused_operands = status.reused_operands.max(same.count() as u32);
    }
}

/// An opcode with the modifiers that select its input formats.
type Shape = (Opcode, [u32; 2]);

/// How many slots matrix instructions run. A kernel repeats one, so the last answer is kept.
#[derive(Clone, Debug)]
pub(super) struct Durations {
    processor: Processor,
    last: Option<(Shape, u32)>,
}

impl Durations {
    pub(super) fn new(processor: Processor) -> Self {
        Self { processor, last: None }
    }

    pub(super) fn get(&self, instruction: &Instruction) -> u32 {
        let Some((opcode, [a, b])) = shape(instruction) else { return 1 };
        if let Some((_, slots)) = self.last.filter(|(known, _)| *known == (opcode, [a, b])) {
            return slots;
        }
        let clocks = self.processor.matrix_instruction(opcode.mnemonic()).and_then(|matrix| {
            let (a, b) = matrix.selected_types(a, b)?;
            Some(matrix.cycles(a, b))
        });
        // The table of matrix instructions leaves out the sparse ones.
        clocks.unwrap_or(self.processor.timings().sparse_matrix) / slot_clocks(self.processor)
    }

    pub(super) fn learn(&mut self, instruction: &Instruction) -> u32 {
        let slots = self.get(instruction);
        self.last = shape(instruction).map(|shape| (shape, slots));
        slots
    }
}

fn shape(instruction: &Instruction) -> Option<Shape> {
    let selector = |mfma, wmma| {
        instruction.modifier(mfma).or_else(|| instruction.modifier(wmma)).unwrap_or(0) as u32
    };
    let a = selector(Modifier::Cbsz, Modifier::MatrixAFmt);
    Some((instruction.opcode()?, [a, selector(Modifier::Blgp, Modifier::MatrixBFmt)]))
}
