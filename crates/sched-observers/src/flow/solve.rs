//! Runs a tracker over the control-flow graph to a fixed point.

use std::{collections::BTreeSet, ops::Range};

use super::{Graph, Pause, Step, Tracker};

/// A program being completed, by one tracker after another.
pub(crate) struct Solver {
    pub(crate) graph: Graph,
    /// The instructions, each with what has been added to its pause so far.
    pub(crate) steps: Vec<Step>,
    /// What has been added to each step.
    pub(crate) added: Vec<Pause>,
    /// For each block, a pause on the way in from the block above it, before any label.
    pub(crate) on_entry: Vec<Pause>,
}

/// A tracker's fixed point.
pub(crate) struct Solution<T> {
    /// The state at the start of each block.
    pub(crate) states: Vec<T>,
    /// What each step needs.
    pub(crate) needs: Vec<Pause>,
}

impl Solver {
    pub(crate) fn new(graph: Graph, steps: Vec<Step>) -> Self {
        let added = vec![Pause::default(); steps.len()];
        let on_entry = vec![Pause::default(); graph.blocks.len()];
        Self { graph, steps, added, on_entry }
    }

    /// What every step needs, if each gets just that.
    pub(crate) fn solve<T: Tracker>(&mut self, start: &T) -> Solution<T> {
        self.solve_blocks(start, 0..self.graph.blocks.len(), &[])
    }

    /// Adds what every step needs. An innermost loop gets what its steady state needs, and whatever
    /// more its first iteration would need goes in front of it.
    pub(crate) fn complete<T: Tracker>(&mut self, start: &T) {
        let loops = self.graph.innermost_loops();
        for blocks in &loops {
            let needs = self.solve_blocks(start, blocks.clone(), &[]).needs;
            self.add(self.graph.blocks[blocks.start].steps.start, &needs);
        }
        let needs = self.solve_blocks(start, 0..self.graph.blocks.len(), &loops).needs;
        self.add(0, &needs);
    }

    /// Adds `needs` to the steps from `first` on.
    pub(crate) fn add(&mut self, first: usize, needs: &[Pause]) {
        for (index, need) in (first..).zip(needs).filter(|(_, need)| !need.is_empty()) {
            self.steps[index].pause.append(need);
            self.added[index].append(need);
        }
    }

    /// Solves `blocks` as if they were the whole program.
    ///
    /// A block's state only ever grows, so this ends. Needs are worked out afresh on each visit, so
    /// those that remain belong to the final states.
    fn solve_blocks<T: Tracker>(
        &mut self,
        start: &T,
        blocks: Range<usize>,
        loops: &[Range<usize>],
    ) -> Solution<T> {
        let steps = self.steps_of(&blocks);
        let mut needs = vec![Pause::default(); steps.len()];
        let mut states: Vec<Option<T>> = vec![None; blocks.len()];
        let mut waiting: BTreeSet<usize> = blocks.clone().collect();
        while let Some(block) = waiting.pop_first() {
            let mut state =
                states[block - blocks.start].get_or_insert_with(|| start.clone()).clone();
            for index in self.graph.blocks[block].steps.clone() {
                let (step, need) = (&self.steps[index], &mut needs[index - steps.start]);
                *need = state.need(step);
                state.advance(step, need, index as u32);
            }
            let mut flow_into = |next: usize, state: &T| {
                let grown = match &mut states[next - blocks.start] {
                    Some(known) => known.join(state),
                    unknown => unknown.replace(state.clone()).is_none(),
                };
                if grown {
                    waiting.insert(next);
                }
            };
            if let Some(target) = self.graph.blocks[block].target.filter(|t| blocks.contains(t)) {
                flow_into(target, &state);
            }
            let next = block + 1;
            if self.graph.blocks[block].falls_through && blocks.contains(&next) {
                state.pause(&self.on_entry[next]);
                if let Ok(found) = loops.binary_search_by_key(&next, |blocks| blocks.start) {
                    let pause = self.first_iteration_need(&state, &loops[found]);
                    self.on_entry[next].append(&pause);
                    state.pause(&pause);
                }
                flow_into(next, &state);
            }
        }
        Solution { states: states.into_iter().flatten().collect(), needs }
    }

    /// The pause, in front of a loop, that spares its first iteration any of its own.
    fn first_iteration_need<T: Tracker>(&self, entry: &T, blocks: &Range<usize>) -> Pause {
        let (mut state, mut pause) = (entry.clone(), Pause::default());
        for index in self.steps_of(blocks) {
            let step = &self.steps[index];
            state.causes(step, |cause| entry.cure_early(&cause, &mut pause));
            state.advance(step, &Pause::default(), index as u32);
        }
        Pause { idle_valu: false, ..pause }
    }

    fn steps_of(&self, blocks: &Range<usize>) -> Range<usize> {
        match &self.graph.blocks[blocks.clone()] {
            [] => 0..0,
            [only] => only.steps.clone(),
            [first, .., last] => first.steps.start..last.steps.end,
        }
    }
}
