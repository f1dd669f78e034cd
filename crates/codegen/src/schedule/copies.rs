//! Lets the copies of an unrolled loop's body share one order, so that it is found only once.
//!
//! The first region of the first copy is no model for the others, since it is scheduled with nothing in
//! flight. With two regions in each of three copies, `a b a b a b`, the first three are scheduled.

use std::ops::Range;

use super::{
    dag::Dag,
    source::{Kind, NodeId, Source},
};

/// The later copies of a body. Each node is of the same kind as the one a `period` before it.
pub(super) struct Copies {
    nodes: Range<NodeId>,
    period: u32,
}

impl Copies {
    /// Those among the nodes of a loop, from after its label to the branch back. Each copy ends in a
    /// branch.
    pub(super) fn find(source: &Source, body: Range<NodeId>) -> Option<Self> {
        let nodes = &source.nodes[body.start as usize..body.end as usize];
        let is_period = |&period: &usize| {
            nodes[period - 1].kind == Kind::Control
                && nodes.len().is_multiple_of(period)
                && nodes.iter().zip(&nodes[period..]).all(|(one, next)| one.kind == next.kind)
        };
        let period = (1..=nodes.len() / 2).find(is_period)? as u32;
        Some(Self { nodes: body.start + period..body.end, period })
    }

    /// The order that `region` has in the copy before it, which `order` holds, if that is a model.
    ///
    /// Their dependences may differ a little, as where one sets M0 by a move and the other by an
    /// addition, which writes SCC. A node whose turn comes too soon then follows its last predecessor.
    pub(super) fn order_of(
        &self,
        region: &Range<NodeId>,
        order: &[NodeId],
        dag: &Dag,
    ) -> Option<Vec<NodeId>> {
        if region.start <= self.nodes.start || region.end > self.nodes.end {
            return None;
        }
        let earlier = order[(region.start - self.period) as usize..].get(..region.len())?;
        // Each node waits for its predecessors, and for its turn.
        let counts = &dag.predecessor_counts[region.start as usize..region.end as usize];
        let mut awaited: Vec<_> = counts.iter().map(|count| count + 1).collect();
        let mut same = Vec::with_capacity(region.len());
        let mut arrive = |id: NodeId, same: &mut Vec<NodeId>| {
            let left = &mut awaited[(id - region.start) as usize];
            *left -= 1;
            same.extend((*left == 0).then_some(id));
        };
        for id in earlier.iter().map(|id| id + self.period) {
            let mut next = same.len();
            arrive(region.contains(&id).then_some(id)?, &mut same);
            while let Some(&placed) = same.get(next) {
                dag.successors(placed).for_each(|successor| arrive(successor, &mut same));
                next += 1;
            }
        }
        Some(same)
    }
}
