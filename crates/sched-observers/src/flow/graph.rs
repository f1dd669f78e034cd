//! A program's basic blocks and innermost loops.

use std::ops::Range;

use gpu_arch::OpcodeClass;
use isa::{ControlFlowGraph, Program};

/// A run of instructions with one way in.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub(crate) steps: Range<usize>,
    /// Whether the next block may follow it.
    pub(crate) falls_through: bool,
    /// The block that its last instruction may jump to.
    pub(crate) target: Option<usize>,
}

/// A longest run of blocks that is entered only at its start, though it may be left early.
pub(crate) struct Trace {
    pub(crate) blocks: Range<usize>,
    pub(crate) steps: Range<usize>,
    /// Whether its end jumps back to its start.
    pub(crate) repeats: bool,
}

/// The blocks of a program, in the order written.
#[derive(Clone, Debug)]
pub(crate) struct Graph {
    pub(crate) blocks: Vec<Block>,
}

impl Graph {
    pub(crate) fn new(program: &Program) -> Self {
        let fine = ControlFlowGraph::new(program);
        let fine = fine.blocks();
        // A label that nothing jumps to, such as one for debug information, starts no block here.
        let continues = |index: usize| {
            index > 0
                && fine[index].predecessors() == [index - 1]
                && program.instructions[fine[index].instructions.start - 1].class()
                    != Some(OpcodeClass::Branch)
        };
        let numbers: Vec<usize> = (0..fine.len())
            .scan(0, |started, index| {
                *started += usize::from(!continues(index));
                Some(*started - 1)
            })
            .collect();
        let mut blocks: Vec<Block> = Vec::new();
        for (index, block) in fine.iter().enumerate() {
            let earlier = if continues(index) { blocks.pop() } else { None };
            let start = earlier.map_or(block.instructions.start, |earlier| earlier.steps.start);
            let jumps = program.instructions[block.instructions.end - 1].branch_target().is_some();
            // A jump's target comes first, and may be the next block too.
            let target = block.successors().first().filter(|&&next| jumps || next != index + 1);
            blocks.push(Block {
                steps: start..block.instructions.end,
                falls_through: block.successors().contains(&(index + 1)),
                target: target.map(|&target| numbers[target]),
            });
        }
        Self { blocks }
    }

    /// The blocks that may run after `block`.
    pub(crate) fn successors(&self, block: usize) -> impl Iterator<Item = usize> + use<> {
        let Block { falls_through, target, .. } = self.blocks[block];
        falls_through.then_some(block + 1).into_iter().chain(target)
    }

    /// The traces that the program consists of.
    pub(crate) fn traces(&self) -> Vec<Trace> {
        let mut targeted = vec![false; self.blocks.len() + 1];
        self.blocks.iter().filter_map(|block| block.target).for_each(|to| targeted[to] = true);
        let (mut traces, mut first) = (Vec::new(), 0);
        for (number, block) in self.blocks.iter().enumerate() {
            let repeats = block.target == Some(first);
            if repeats || !block.falls_through || targeted[number + 1] {
                let steps = self.blocks[first].steps.start..block.steps.end;
                traces.push(Trace { blocks: first..number + 1, steps, repeats });
                first = number + 1;
            }
        }
        traces
    }

    /// Runs of blocks whose last jumps back to their first, and that hold no other loop.
    pub(crate) fn innermost_loops(&self) -> Vec<Range<usize>> {
        let mut loops: Vec<Range<usize>> = Vec::new();
        let mut last_latch = None;
        for (latch, block) in self.blocks.iter().enumerate() {
            let Some(header) = block.target.filter(|&target| target <= latch) else { continue };
            match loops.last_mut() {
                Some(last) if last.start == header && last_latch == Some(last.end - 1) => {
                    last.end = latch + 1;
                }
                _ if last_latch.is_none_or(|earlier| earlier < header) => {
                    loops.push(header..latch + 1);
                }
                _ => {}
            }
            last_latch = Some(latch);
        }
        loops
    }
}
