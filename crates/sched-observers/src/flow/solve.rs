//! Runs a tracker over the control-flow graph to a fixed point.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use isa::WaitCount;

use super::{Graph, Pause, Step, Tracker};

/// A program being completed, by one tracker after another.
pub(crate) struct Solver {
    pub(crate) graph: Graph,
    /// Each block's instructions, with what has been added to their pauses so far. These small
    /// vectors fit the memory that earlier stages have freed, where a single one needs fresh pages.
    steps: Vec<Vec<Step>>,
    /// What has been added, by the index of the step.
    pub(crate) added: BTreeMap<usize, Pause>,
    /// For each block, a pause on the way in from the block above it, before any label.
    pub(crate) on_entry: Vec<Pause>,
}

/// What one step lacks.
#[derive(Clone, Copy)]
struct Need {
    step: usize,
    pause: Pause,
}

/// Takes `state` through `steps`, which start at index `first`, and appends their needs.
fn walk<T: Tracker>(state: &mut T, first: usize, steps: &[Step], needs: &mut Vec<Need>) {
    for (index, step) in (first..).zip(steps) {
        if state.ignores(step) {
            continue;
        }
        let mut need = None;
        state.causes(step, |cause| need.get_or_insert_with(Pause::default).cure(&cause));
        if let Some(pause) = need {
            needs.push(Need { step: index, pause });
        }
        state.advance_with(step, need.as_ref(), index as u32);
    }
}

/// A fixed point in the making.
struct Search<'a, T> {
    /// The state of a block that nothing flows into.
    start: &'a T,
    states: Vec<Option<T>>,
    /// For a long block, the state [`Tracker::REACH`] steps into its last visit.
    checkpoints: Vec<Option<Box<T>>>,
    /// For each block, what its steps needed on its last visit, in their order.
    needs: Vec<Vec<Need>>,
    /// For each block, whether it has yet to be visited with its present state.
    waiting: Vec<bool>,
}

impl<T: Tracker> Search<'_, T> {
    fn flow_into(&mut self, block: usize, state: Cow<'_, T>) {
        let grown = match &mut self.states[block] {
            Some(known) => known.join(&state),
            unknown => unknown.replace(state.into_owned()).is_none(),
        };
        self.waiting[block] |= grown;
    }

    /// Whether the last visit to `block` had the same `state` here, and so the same from here on.
    fn repeats_visit(&mut self, block: usize, state: &T) -> bool {
        let last = self.checkpoints[block].replace(Box::new(state.clone()));
        last.is_some_and(|mut last| !state.clone().join(&last) && !last.join(state))
    }
}

impl Solver {
    /// `decode` gives the steps of a range of instructions.
    pub(crate) fn new(graph: Graph, decode: impl Fn(Range<usize>) -> Vec<Step>) -> Self {
        let steps = graph.blocks.iter().map(|block| decode(block.steps.clone())).collect();
        let on_entry = vec![Pause::default(); graph.blocks.len()];
        Self { graph, steps, added: BTreeMap::new(), on_entry }
    }

    /// The steps of some `blocks`, each with its index.
    pub(crate) fn steps_of(&self, blocks: Range<usize>) -> impl Iterator<Item = (usize, &Step)> {
        let first = self.graph.blocks.get(blocks.start).map_or(0, |block| block.steps.start);
        (first..).zip(self.steps[blocks].iter().flatten())
    }

    /// Changes the wait of a step that has had one added.
    pub(crate) fn change_wait(&mut self, index: usize, change: impl Fn(WaitCount) -> WaitCount) {
        let block = self.graph.blocks.partition_point(|block| block.steps.end <= index);
        let step = &mut self.steps[block][index - self.graph.blocks[block].steps.start];
        for pause in [self.added.entry(index).or_default(), &mut step.pause] {
            pause.wait = change(pause.wait);
        }
    }

    /// Adds what every step needs. An innermost loop gets what its steady state needs, and whatever
    /// more its first iteration would need goes in front of it.
    pub(crate) fn complete<T: Tracker>(&mut self, start: &T) {
        let (loops, mut search) = (self.graph.innermost_loops(), self.search(start));
        // Last first, so that what flows out of one loop is not taken for the next one's steady state.
        let whole = 0..self.graph.blocks.len();
        for blocks in loops.iter().rev().chain([&whole]) {
            self.visit(&mut search, blocks.clone(), &loops);
            blocks.clone().for_each(|block| self.add(block, &mut search.needs[block]));
        }
    }

    /// Moves the `needs` of a block to its steps.
    fn add(&mut self, block: usize, needs: &mut Vec<Need>) {
        let first = self.graph.blocks[block].steps.start;
        for Need { step, pause } in needs.drain(..) {
            self.steps[block][step - first].pause.append(&pause);
            self.added.entry(step).or_default().append(&pause);
        }
    }

    fn search<'a, T: Tracker>(&self, start: &'a T) -> Search<'a, T> {
        let blocks = self.graph.blocks.len();
        let needs = vec![Vec::new(); blocks];
        let (states, checkpoints) = (vec![None; blocks], vec![None; blocks]);
        Search { start, states, checkpoints, needs, waiting: vec![true; blocks] }
    }

    /// Visits the waiting ones of `blocks` until there are none.
    ///
    /// A block's state only ever grows, so this ends. Needs are worked out afresh on each visit, so
    /// those that remain belong to the final states.
    fn visit<T: Tracker>(
        &mut self,
        search: &mut Search<T>,
        blocks: Range<usize>,
        loops: &[Range<usize>],
    ) {
        // No block below this one is waiting.
        let mut lowest = blocks.start;
        while let Some(block) = (lowest..blocks.end).find(|&block| search.waiting[block]) {
            (search.waiting[block], lowest) = (false, block + 1);
            let mut state =
                search.states[block].get_or_insert_with(|| search.start.clone()).clone();
            let (start, steps) = (self.graph.blocks[block].steps.start, &self.steps[block]);
            let (head, tail) = steps.split_at(steps.len().min(T::REACH));
            let checkpoint = start + head.len();
            let last_needs = std::mem::take(&mut search.needs[block]);
            walk(&mut state, start, head, &mut search.needs[block]);
            if !tail.is_empty() {
                if search.repeats_visit(block, &state) {
                    search.needs[block]
                        .extend(last_needs.iter().filter(|need| need.step >= checkpoint));
                    continue;
                }
                walk(&mut state, checkpoint, tail, &mut search.needs[block]);
            }
            if let Some(target) = self.graph.blocks[block].target {
                search.flow_into(target, Cow::Borrowed(&state));
                if search.waiting[target] && target >= blocks.start {
                    lowest = lowest.min(target);
                }
            }
            let next = block + 1;
            if self.graph.blocks[block].falls_through {
                state.pause(&self.on_entry[next]);
                if let Ok(found) = loops.binary_search_by_key(&next, |blocks| blocks.start) {
                    let pause = self.first_iteration_need(&state, &loops[found]);
                    self.on_entry[next].append(&pause);
                    state.pause(&pause);
                }
                search.flow_into(next, Cow::Owned(state));
            }
        }
    }

    /// The pause, in front of a loop, that spares its first iteration any of its own.
    fn first_iteration_need<T: Tracker>(&self, entry: &T, blocks: &Range<usize>) -> Pause {
        let (mut state, mut pause) = (entry.clone(), Pause::default());
        for (index, step) in self.steps_of(blocks.clone()).take(T::REACH) {
            if !state.ignores(step) {
                state.causes(step, |cause| entry.cure_early(&cause, &mut pause));
                state.advance(step, index as u32);
                if !state.inherits_from(entry) {
                    break;
                }
            }
        }
        Pause { idle_valu: false, ..pause }
    }
}
