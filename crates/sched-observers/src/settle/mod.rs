//! Completes a physical program with its waits, nops and VGPR bank switches.

mod merge;

use gpu_arch::Processor;
use isa::{Instruction, Operand, Program};

use crate::{
    flow::{Graph, Solver, Strictness, decode},
    hazard::{ForwardingTracker, NopTracker, SgprTracker},
    insert::insert_all,
    vgpr_indexing::{self, UNREACHABLE},
    waitcnt::WaitTracker,
};
use merge::{Latencies, merge_waits};

/// How [`settle_with`] trades the number of waits against their looseness.
#[derive(Clone, Copy, Debug)]
pub struct SettleOptions {
    merge_after: Option<Latencies>,
}

impl Default for SettleOptions {
    fn default() -> Self {
        Self { merge_after: Some(Latencies { lds: 192, memory: 1500 }) }
    }
}

impl SettleOptions {
    /// Merges a wait into the one before it if, by then, what it waits for was issued at least this
    /// many clocks ago. The defaults are 192 for LDS and 1,500 for memory.
    #[must_use]
    pub fn merge_after(self, lds_clocks: u32, memory_clocks: u32) -> Self {
        Self { merge_after: Some(Latencies { lds: lds_clocks, memory: memory_clocks }) }
    }

    /// Puts every wait right before the instruction that needs it.
    #[must_use]
    pub fn without_merging(self) -> Self {
        Self { merge_after: None }
    }
}

/// Why a program cannot be settled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettleError {
    /// An operand is a virtual register.
    #[error("instruction {index} has a virtual register; place all registers first")]
    VirtualRegister {
        /// Its position in the program.
        index: usize,
    },
    /// No setting of gfx1250's VGPR bank fields suits an instruction.
    #[error("instruction {index} cannot reach its registers: {UNREACHABLE}")]
    UnreachableRegisters {
        /// Its position in the program.
        index: usize,
    },
}

/// [`settle_with`] the default options.
pub fn settle(program: &mut Program) -> Result<(), SettleError> {
    settle_with(program, SettleOptions::default())
}

/// Attaches the waits, nops and VGPR bank switches that a program needs on every path.
///
/// Waits and nops that it has are kept and counted. An innermost loop gets only what its steady
/// state needs: any more for the first iteration goes in front of its label.
/// [`crate::WaitcntObserver`] says how LDS regions are ordered.
pub fn settle_with(program: &mut Program, options: SettleOptions) -> Result<(), SettleError> {
    let (target, processor) = (program.target, program.processor());
    let graph = Graph::new(program);
    vgpr_indexing::attach_modes(program, &graph)
        .map_err(|index| SettleError::UnreachableRegisters { index })?;
    let banks = vgpr_indexing::modes_in_effect(program, &graph);
    let blocks = 0..graph.blocks.len();
    let mut solver = Solver::new(graph, |block| {
        decode(&program.instructions[block.clone()], &banks[block], processor)
    });
    if let Some((index, _)) = solver.steps_of(blocks).find(|(_, step)| step.is_virtual) {
        return Err(SettleError::VirtualRegister { index });
    }
    solver.complete(&WaitTracker::new(processor, Strictness::Cautious));
    if let Some(latencies) = options.merge_after {
        merge_waits(&mut solver, processor, latencies);
    }
    if let Some(tracker) = SgprTracker::new(processor, program.wave_size()) {
        solver.complete(&tracker);
    }
    for tracker in ForwardingTracker::all(processor, program.wave_size(), Strictness::Cautious) {
        solver.complete(&tracker);
    }
    solver.complete(&NopTracker::new(target, Strictness::Cautious));
    attach(program, &solver);
    Ok(())
}

fn attach(program: &mut Program, solver: &Solver) {
    let processor = program.processor();
    let entries = solver.graph.blocks.iter().zip(&solver.on_entry);
    let mut inserted: Vec<_> = (entries.filter(|(_, pause)| !pause.is_empty()))
        .map(|(block, pause)| {
            (block.steps.start, Instruction::wait(pause.wait).with_nops(pause.nops.into()))
        })
        .collect();
    for (&index, added) in &solver.added {
        let instruction = &mut program.instructions[index];
        instruction.add_wait(added.wait);
        instruction.add_nops(added.nops.into());
        if let Some(idle) = added.idle_valu.then(|| idle_valu(processor)).flatten() {
            // It goes between the instruction's label and wait, and its operation.
            let mut parts = Program::new(program.target);
            parts.instructions.push(instruction.clone());
            let mut parts = parts.expanded().instructions;
            *instruction = parts.pop().unwrap_or_default();
            inserted.extend(parts.into_iter().chain([idle]).map(|part| (index, part)));
        }
    }
    inserted.sort_by_key(|&(index, _)| index);
    insert_all(&mut program.instructions, inserted);
}

/// A vector instruction that is not discarded like `v_nop`, yet touches no register. A move of a
/// register onto itself would depend on the VGPR banks in effect, and have hazards of its own.
pub(crate) fn idle_valu(processor: Processor) -> Option<Instruction> {
    Some(Instruction::new(processor.opcode("v_cmp_eq_u32")?, &[Operand::NULL, 0.into(), 0.into()]))
}
