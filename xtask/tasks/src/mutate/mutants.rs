//! Every way to delete or weaken one wait, nop or barrier.

use wavesmith::{
    gpu_arch::{Counter, OpcodeFlags},
    isa::{Instruction, Program, WaitCount},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Victim {
    Wait,
    Nop,
    Barrier,
}

/// A change to one instruction of an expanded program.
pub(super) struct Mutant {
    pub(super) victim: Victim,
    pub(super) index: usize,
    replacement: Instruction,
}

impl Mutant {
    /// The changed program, in which every instruction keeps its index.
    pub(super) fn apply(&self, original: &Program) -> Program {
        let mut program = original.clone();
        program.instructions[self.index] = self.replacement.clone();
        program
    }

    pub(super) fn describe(&self, original: &Program) -> String {
        let instruction = &original.instructions[self.index];
        let place = instruction.source().map(ToString::to_string).unwrap_or_default();
        let shown = |instruction: &Instruction| instruction.display(&original.labels).to_string();
        let change = self
            .replacement
            .opcode()
            .map_or("deleted".to_owned(), |_| format!("as `{}`", shown(&self.replacement)));
        format!("{place}: `{}` {change}", shown(instruction))
    }
}

pub(super) fn all(program: &Program) -> Vec<Mutant> {
    let mut mutants = Vec::new();
    for (index, instruction) in program.instructions.iter().enumerate() {
        let Some(opcode) = instruction.opcode() else { continue };
        let wait = instruction.wait_count();
        let (victim, weaker): (_, Vec<Instruction>) = if !wait.is_empty() {
            let loosen = |(counter, count): (Counter, u32)| {
                let looser = wait.without(counter).with(counter, count + 1);
                Instruction::wait(WaitCount::for_processor(looser, program.processor()))
            };
            (Victim::Wait, wait.iter().map(loosen).collect())
        } else if opcode.is(OpcodeFlags::NOP) {
            (Victim::Nop, vec![Instruction::nop(instruction.nop_count() - 1)])
        } else if opcode.is(OpcodeFlags::BARRIER) {
            (Victim::Barrier, Vec::new())
        } else {
            continue;
        };
        // What is weakened to nothing is the same as the deletion.
        let weaker = weaker
            .iter()
            .filter_map(|carrier| carrier.attached_instructions(program.processor()).next());
        for replacement in weaker.chain([Instruction::comment("deleted")]) {
            mutants.push(Mutant { victim, index, replacement });
        }
    }
    mutants
}
