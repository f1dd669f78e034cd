//! Places the fences that keep a workgroup's accesses to one buffer in program order.
//!
//! Waves run at their own pace, so two accesses that may touch the same element, one of them a
//! write, need a fence between them. The pass walks the graph with the set of accesses that are
//! *pending*: those that some wave may not have finished. An access that conflicts with a pending
//! one gets a fence in front, which empties the set. A loop's body starts with all of its own
//! accesses pending, from earlier iterations.
//!
//! ```text
//! x.store((0, 0), 64x64)        pending: the store
//! x.store((64, 0), 64x64)       other rows, so no fence; pending: both stores
//! x.load((48, 0), 32x64)        overlaps both: fence; pending: the load
//! ```

use std::collections::BTreeSet;

use petgraph::graph::NodeIndex;

use super::Plan;
use crate::{
    expr::{ExprId, Op, ValueId},
    graph::{Access, Node},
    layout::Layout,
};

/// Where the fences are.
#[derive(Default)]
pub(crate) struct Fences {
    before: BTreeSet<NodeIndex>,
    /// Loads that must be over before the store that reads them begins.
    separate_loads: BTreeSet<ValueId>,
}

impl Fences {
    pub(crate) fn precedes(&self, node: NodeIndex) -> bool {
        self.before.contains(&node)
    }
}

/// An access that some wave may not have finished.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    node: NodeIndex,
    /// The loop in an earlier iteration of which it was made, if any.
    earlier_in: Option<NodeIndex>,
}

/// How two tiles of one buffer lie.
#[derive(PartialEq)]
enum Overlap {
    None,
    /// Element for element.
    Exact,
    Unknown,
}

impl Plan<'_> {
    pub(super) fn place_fences(&self) -> Fences {
        let mut fences = Fences::default();
        self.walk(0, BTreeSet::new(), &mut fences);
        fences
    }

    /// Whether `value` is a load that its one reader, a store or yield, does as it goes.
    pub(crate) fn is_fused(&self, value: ValueId) -> bool {
        self.uses.fusing_reader(value).is_some() && !self.fences.separate_loads.contains(&value)
    }

    /// Fences `region`, and returns what is pending at its end.
    fn walk(
        &self,
        region: usize,
        mut pending: BTreeSet<Pending>,
        fences: &mut Fences,
    ) -> BTreeSet<Pending> {
        for (index, node) in self.uses.region(region) {
            match node {
                Node::Release => pending.clear(),
                Node::Branch { body, .. } => {
                    pending.append(&mut self.walk(body.region, pending.clone(), fences));
                }
                Node::Loop { body, .. } => {
                    let inside = self.uses.within(body.region);
                    let inside: Vec<_> =
                        inside.filter_map(|(at, node)| node.buffer().and(Some(at))).collect();
                    // One fence in front serves every iteration, and whatever is prefetched.
                    if inside.iter().any(|&later| self.any_conflicts(&pending, later)) {
                        fences.before.insert(index);
                        pending.clear();
                    }
                    let earlier = |node| Pending { node, earlier_in: Some(index) };
                    let head = inside.into_iter().map(earlier).collect();
                    pending.append(&mut self.walk(body.region, head, fences));
                }
                _ if node.buffer().is_some() => {
                    if self.any_conflicts(&pending, index) {
                        self.fence(index, &mut pending, fences);
                    }
                    pending.insert(Pending { node: index, earlier_in: None });
                }
                _ => {}
            }
        }
        pending
    }

    /// Puts a fence before the access `node`. A load may be put off until its reader, and so past
    /// the fence; such loads stay pending.
    fn fence(&self, node: NodeIndex, pending: &mut BTreeSet<Pending>, fences: &mut Fences) {
        fences.before.insert(node);
        pending.retain(|&earlier| match self.graph.nodes[earlier.node] {
            Node::Load { result, .. } if earlier.earlier_in.is_none() => {
                if self.uses.fusing_reader(result) != Some(node) {
                    return self.graph.nodes[node].is_pure();
                }
                let conflicts = self.conflicts(earlier, node);
                fences.separate_loads.extend(conflicts.then_some(result));
                !conflicts
            }
            _ => false,
        });
    }

    fn any_conflicts(&self, pending: &BTreeSet<Pending>, later: NodeIndex) -> bool {
        pending.iter().any(|&earlier| self.conflicts(earlier, later))
    }

    fn conflicts(&self, earlier: Pending, later: NodeIndex) -> bool {
        let [first, second] = [earlier.node, later].map(|node| &self.graph.nodes[node]);
        if first.buffer() != second.buffer() || first.is_pure() && second.is_pure() {
            return false;
        }
        match (first.access(), second.access()) {
            // One thread does all atomics.
            (None, None) => false,
            (Some(a), Some(b)) => match self.overlap(a, b, earlier.earlier_in) {
                Overlap::None => false,
                Overlap::Exact => !self.have_same_owners(earlier.node, later),
                Overlap::Unknown => true,
            },
            _ => true,
        }
    }

    /// Whether each element is touched by the same wave in both accesses, which keeps their order.
    fn have_same_owners(&self, first: NodeIndex, second: NodeIndex) -> bool {
        let owners = self.owners(first).zip(self.owners(second));
        owners.is_some_and(|(first, second)| first.same_threads(second))
    }

    /// The layout in which an access is made, if one wave alone touches each element.
    fn owners(&self, node: NodeIndex) -> Option<&Layout> {
        let Node::Load { result, .. } = self.graph.nodes[node] else {
            // Of the threads that hold an element, only the first stores it.
            return Some(self.layouts.of_operand(node));
        };
        let layout = (!self.is_staged(result)).then(|| self.layouts.of_value(result))?;
        // A fused load takes its reader's layout.
        let suits = |reader| {
            matches!(self.graph.nodes[reader], Node::Store { .. })
                && self.layouts.of_operand(reader).same_threads(layout)
        };
        let is_shared = layout.waves.iter().any(|digit| digit.stride == 0);
        (!is_shared && self.uses.fusing_reader(result).is_none_or(suits)).then_some(layout)
    }

    /// How `b` lies to `a`, where `a` may be from any earlier iteration of the loop `earlier_in`.
    fn overlap(&self, a: &Access, b: &Access, earlier_in: Option<NodeIndex>) -> Overlap {
        let exprs = &self.graph.exprs;
        let slope = |expr| earlier_in.map_or(Some(0), |node| self.slope(expr, node));
        let is_one_tensor = (a.address, a.stride, a.contiguous)
            == (b.address, b.stride, b.contiguous)
            && [a.address, a.stride].into_iter().all(|expr| slope(expr) == Some(0));
        if !is_one_tensor || !self.has_separate_lines(a) || !self.has_separate_lines(b) {
            return Overlap::Unknown;
        }
        let is_apart = |axis: usize| {
            let [length_a, length_b] = [a, b].map(|access| i64::from(access.shape[axis]));
            let [at_a, at_b] = [a, b].map(|access| exprs.facts(access.origin[axis]));
            if at_a.max + length_a <= at_b.min || at_b.max + length_b <= at_a.min {
                return true;
            }
            let [(base_a, offset_a), (base_b, offset_b)] =
                [a, b].map(|access| exprs.split_constant(access.origin[axis]));
            let Some(step) = slope(a.origin[axis]).filter(|_| base_a == base_b) else {
                return false;
            };
            // Each further iteration between them moves `b` on by `step`, so the first decides.
            let distance = i64::from((offset_b - offset_a).wrapping_add(step) as i32);
            let is_near = step.unsigned_abs() < 1 << 24;
            is_near && (step >= 0 && distance >= length_a || step <= 0 && distance <= -length_b)
        };
        if is_apart(0) || is_apart(1) {
            Overlap::None
        } else if (a.origin, a.shape) == (b.origin, b.shape)
            && a.origin.into_iter().all(|origin| slope(origin) == Some(0))
        {
            Overlap::Exact
        } else {
            Overlap::Unknown
        }
    }

    /// Whether no line of the tensor runs into the next, so that coordinates tell elements apart.
    fn has_separate_lines(&self, access: &Access) -> bool {
        let (exprs, length) = (&self.graph.exprs, access.extent[access.contiguous]);
        let is_asserted = |&(condition, _): &(ExprId, String)| {
            exprs
                .matches(condition, Op::Le)
                .is_some_and(|[a, b, _]| [a, b] == [length, access.stride])
        };
        length == access.stride
            || exprs.facts(length).max <= exprs.facts(access.stride).min
            || self.graph.preconditions.iter().any(is_asserted)
    }
}
