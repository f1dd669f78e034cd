//! The paths through finished code that `check` and `fix` follow.
//!
//! [`Paths::new`] takes every branch both ways. [`unfold`] copies blocks so that each copy is reached
//! only with certain things known, which leaves out paths that cannot happen and gives each copy its
//! own LDS addresses.

mod arithmetic;
mod evaluate;
mod terms;
mod translate;
mod unfold;
mod uses;
mod values;

use std::{collections::BTreeSet, ops::Range};

pub(crate) use evaluate::{Value, Waves, Workgroup};
pub(crate) use unfold::unfold;
pub(crate) use values::Values;

use crate::flow::Graph;

/// One copy of a block.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) steps: Range<usize>,
    /// The node that follows if its last instruction falls through, and the one if it jumps.
    pub(crate) exits: [Option<usize>; 2],
}

impl Node {
    pub(crate) fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        self.exits.into_iter().flatten()
    }
}

/// A graph in which only the edges that close a loop lead to an earlier node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Paths {
    pub(crate) nodes: Vec<Node>,
    /// Where paths start: at the program's first instruction, and wherever nothing is seen to lead.
    pub(crate) roots: Vec<usize>,
}

impl Paths {
    /// The blocks of `graph`, in reverse postorder.
    ///
    /// Code that the entry does not lead to is followed from its own start. It is dead, and so does
    /// not flow into the rest, unless the program `jumps_anywhere`.
    pub(crate) fn new(graph: &Graph, jumps_anywhere: bool) -> Self {
        let count = graph.blocks.len();
        let (mut root_of, mut postorder) = (vec![None; count], Vec::with_capacity(count));
        for root in 0..count {
            let mut stack = vec![(root, false)];
            while let Some((block, is_finished)) = stack.pop() {
                if is_finished {
                    postorder.push(block);
                } else if root_of[block].is_none() {
                    root_of[block] = Some(root);
                    stack.push((block, true));
                    stack.extend(graph.successors(block).map(|next| (next, false)));
                }
            }
        }
        let mut rank = vec![0; count];
        postorder.iter().rev().enumerate().for_each(|(position, &block)| rank[block] = position);
        let is_live = |block: usize| root_of[block] == Some(0);
        let node = |&number: &usize| {
            let block = &graph.blocks[number];
            let followed = |&next: &usize| jumps_anywhere || is_live(number) || !is_live(next);
            let exits = [block.falls_through.then_some(number + 1), block.target];
            Node {
                steps: block.steps.clone(),
                exits: exits.map(|exit| exit.filter(followed).map(|next| rank[next])),
            }
        };
        let roots = (0..count).filter(|&block| root_of[block] == Some(block));
        Self {
            nodes: postorder.iter().rev().map(node).collect(),
            roots: roots.map(|block| rank[block]).collect(),
        }
    }

    /// The nodes that the program's first instruction leads to, of a graph that is not unfolded.
    pub(crate) fn live(&self) -> &[Node] {
        &self.nodes[self.roots.first().copied().unwrap_or(0)..]
    }

    /// The state at the start of each node, once `transfer` and `join` change nothing more.
    ///
    /// Nodes are swept in order, so the number of sweeps depends on how deeply loops nest, and not on
    /// how many there are.
    pub(crate) fn solve<S: Clone>(
        &self,
        start: &S,
        join: impl Fn(&mut S, &S) -> bool,
        mut transfer: impl FnMut(usize, &mut S),
    ) -> Vec<S> {
        let mut states: Vec<Option<S>> = vec![None; self.nodes.len()];
        self.roots.iter().for_each(|&root| states[root] = Some(start.clone()));
        let (mut waiting, mut from) = (BTreeSet::from_iter(self.roots.iter().copied()), 0);
        while let Some(&node) = waiting.range(from..).next().or(waiting.first()) {
            waiting.remove(&node);
            from = node + 1;
            let mut state = states[node].as_ref().unwrap_or(start).clone();
            transfer(node, &mut state);
            for next in self.nodes[node].successors() {
                let grown = match &mut states[next] {
                    Some(known) => join(known, &state),
                    unknown => unknown.replace(state.clone()).is_none(),
                };
                if grown {
                    waiting.insert(next);
                }
            }
        }
        states.into_iter().map(|state| state.unwrap_or_else(|| start.clone())).collect()
    }
}
