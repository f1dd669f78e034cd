//! The observer that draws where registers are live.

use std::fmt::Write;

use gpu_arch::{OpcodeFlags, RegisterFile};
use isa::{Instruction, InstructionStatus, Labels, Operand};
use regalloc::RegisterSet;

use crate::{Observer, listing::one_line};

type Registers = [RegisterSet; 3];

/// Draws a grid with a row for each instruction and a column for each register.
///
/// `^` is a write, `v` a read, `x` both, `:` a value that some path will read, and `_` a register
/// that is allocated but idle.
#[derive(Clone, Debug, Default)]
pub struct LivenessObserver {
    rows: Vec<Row>,
    allocated: Registers,
}

#[derive(Clone, Debug)]
struct Row {
    instruction: Instruction,
    allocated: Registers,
}

impl LivenessObserver {
    /// Says which registers are allocated from the next instruction on.
    pub(crate) fn set_allocated(&mut self, allocated: Registers) {
        self.allocated = allocated;
    }

    /// The grid of the instructions so far: SGPRs, VGPRs, AGPRs, and the instruction.
    pub fn grid(&self, labels: &Labels) -> String {
        let live = self.live_before();
        let mut widths = [0; 3];
        for row in &self.rows {
            let named = row.instruction.reads().chain(row.instruction.writes());
            for (width, set) in widths.iter_mut().zip(sets(named)) {
                *width = set.runs().last().map_or(0, |run| run.end).max(*width);
            }
        }
        let mut text = String::new();
        for (row, live) in self.rows.iter().zip(live) {
            let (reads, writes) = (sets(row.instruction.reads()), sets(row.instruction.writes()));
            for (file, width) in widths.into_iter().enumerate() {
                text.extend((0..width).map(|index| {
                    let has = |sets: &Registers| sets[file].intersects(index..index + 1);
                    match (has(&reads), has(&writes)) {
                        (true, true) => 'x',
                        (true, false) => 'v',
                        (false, true) => '^',
                        _ if has(&live) => ':',
                        _ if has(&row.allocated) => '_',
                        _ => ' ',
                    }
                }));
                text.push('|');
            }
            let _ = writeln!(text, " {}", one_line(&row.instruction, labels));
        }
        text
    }

    /// Carries reads backwards, through branches too, until nothing changes.
    fn live_before(&self) -> Vec<Registers> {
        let mut at_label = std::collections::HashMap::<_, Registers>::new();
        let mut before = vec![Registers::default(); self.rows.len()];
        let mut changed = true;
        while std::mem::take(&mut changed) {
            let mut live = Registers::default();
            for (Row { instruction, .. }, before) in self.rows.iter().zip(&mut before).rev() {
                let target = instruction.branch_target();
                let jumps = target.is_some() && !instruction.is(OpcodeFlags::CONDITIONAL);
                if jumps || instruction.is(OpcodeFlags::END) {
                    live = Registers::default();
                }
                let taken =
                    target.and_then(|label| at_label.get(&label)).copied().unwrap_or_default();
                let (reads, writes) = (sets(instruction.reads()), sets(instruction.writes()));
                for (file, live) in live.iter_mut().enumerate() {
                    *live = live.union(&taken[file]);
                    writes[file].runs().for_each(|run| live.remove(run));
                    *live = live.union(&reads[file]);
                }
                at_label.extend(instruction.defined_label().map(|label| (label, live)));
                changed |= std::mem::replace(before, live) != live;
            }
        }
        before
    }
}

fn sets(operands: impl Iterator<Item = Operand>) -> Registers {
    let mut sets = RegisterFile::ALL.map(|_| RegisterSet::new());
    for register in operands.filter_map(Operand::register) {
        if let Some(file) = register.file() {
            sets[file as usize].insert(register.indices());
        }
    }
    sets
}

impl Observer for LivenessObserver {
    fn peek(&self, _: &Instruction, _: &mut InstructionStatus) {}

    fn observe(&mut self, instruction: &Instruction, _: &InstructionStatus) {
        self.rows.push(Row { instruction: instruction.clone(), allocated: self.allocated });
    }
}
