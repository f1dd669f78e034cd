//! The nodes whose predecessors are all scheduled.

use std::ops::Range;

use super::source::{Kind, Node, NodeId};

/// Ready nodes are kept apart by group, so that plenty of one sort cannot hide the others.
#[derive(Clone, Copy)]
enum Group {
    /// Heads of streams that keep their order.
    Heads,
    Addresses,
    Scalar,
    Vector,
}

/// How many of each group's oldest nodes are candidates.
const CANDIDATES: [usize; 4] = [12, 2, 2, 3];

pub(super) struct Ready {
    /// A bit for each node, by run of 64 and then by group.
    bits: Vec<[u64; 4]>,
    counts: [usize; 4],
}

impl Ready {
    pub(super) fn new(nodes: usize) -> Self {
        Self { bits: vec![[0; 4]; nodes.div_ceil(64)], counts: [0; 4] }
    }

    pub(super) fn insert(&mut self, id: NodeId, node: &Node, feeds_load: bool) {
        let group = match node.kind {
            kind if kind.is_ordered() || node.is_hand_ordered() => Group::Heads,
            _ if feeds_load => Group::Addresses,
            Kind::Valu => Group::Vector,
            _ => Group::Scalar,
        };
        self.bits[id as usize / 64][group as usize] |= 1 << (id % 64);
        self.counts[group as usize] += 1;
    }

    pub(super) fn remove(&mut self, id: NodeId) {
        for (bits, count) in self.bits[id as usize / 64].iter_mut().zip(&mut self.counts) {
            *count -= (*bits >> (id % 64) & 1) as usize;
            *bits &= !(1 << (id % 64));
        }
    }

    /// Appends each group's oldest few within `window`, group by group.
    pub(super) fn candidates(&self, window: Range<NodeId>, found: &mut Vec<NodeId>) {
        for (group, (&count, limit)) in self.counts.iter().zip(CANDIDATES).enumerate() {
            if count > 0 {
                for id in self.members(group, window.clone()).take(count.min(limit)) {
                    found.push(id);
                }
            }
        }
    }

    /// All heads of streams within `window`.
    pub(super) fn heads(&self, window: Range<NodeId>) -> impl Iterator<Item = NodeId> {
        self.members(Group::Heads as usize, window)
    }

    /// No ready node is older than the window, so only its end cuts a run short.
    fn members(&self, group: usize, window: Range<NodeId>) -> impl Iterator<Item = NodeId> {
        let mut run = window.start / 64;
        let mut bits = self.bits[run as usize][group];
        std::iter::from_fn(move || {
            while bits == 0 {
                run += 1;
                bits = self.bits.get(run as usize).filter(|_| 64 * run < window.end)?[group];
            }
            let id = 64 * run + bits.trailing_zeros();
            bits &= bits - 1;
            (id < window.end).then_some(id)
        })
    }
}
