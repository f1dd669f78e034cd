//! Which nodes matter, and who reads each value last.

use petgraph::graph::NodeIndex;

use crate::{
    expr::{Expr, ValueId},
    graph::{Graph, Node, Term},
};

/// Nodes are numbered in program order, so the last user of a value is its highest.
pub(crate) struct Uses<'g> {
    graph: &'g Graph,
    live: Vec<bool>,
    region_of: Vec<usize>,
}

impl<'g> Uses<'g> {
    pub(super) fn new(graph: &'g Graph) -> Self {
        let count = graph.nodes.node_count();
        let mut uses = Self { graph, live: vec![false; count], region_of: vec![0; count] };
        for (index, region) in graph.regions.iter().enumerate() {
            region.nodes.iter().for_each(|node| uses.region_of[node.index()] = index);
        }
        for node in graph.nodes.node_indices().rev() {
            let is_read = |result| uses.users(result).next().is_some();
            uses.live[node.index()] = match graph.nodes[node] {
                Node::Load { result, .. }
                | Node::Multiply { result, .. }
                | Node::Reduce { result, .. }
                | Node::Transpose { result, .. } => is_read(result),
                _ => true,
            };
        }
        uses
    }

    /// Every live node, in program order.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (NodeIndex, &'g Node)> {
        self.keep_live(self.graph.nodes.node_indices())
    }

    /// The live nodes of one region.
    pub(crate) fn region(&self, region: usize) -> impl Iterator<Item = (NodeIndex, &'g Node)> {
        self.keep_live(self.graph.regions[region].nodes.iter().copied())
    }

    fn keep_live(
        &self,
        nodes: impl Iterator<Item = NodeIndex>,
    ) -> impl Iterator<Item = (NodeIndex, &'g Node)> {
        nodes.filter(|node| self.live[node.index()]).map(|node| (node, &self.graph.nodes[node]))
    }

    pub(crate) fn region_of(&self, node: NodeIndex) -> usize {
        self.region_of[node.index()]
    }

    pub(crate) fn users(&self, value: ValueId) -> impl Iterator<Item = NodeIndex> {
        self.graph.users(value).filter(|user| self.live[user.index()])
    }

    /// The value that `term` is, if it neither computes nor broadcasts.
    pub(crate) fn plain(&self, term: Term) -> Option<ValueId> {
        match self.graph.exprs.get(term.expr) {
            Expr::Value(value) if self.graph.value(value).shape == term.shape => Some(value),
            _ => None,
        }
    }

    /// How many of `node`'s operands read `value`.
    pub(crate) fn mentions(&self, node: NodeIndex, value: ValueId) -> usize {
        let reads = |&expr: &_| self.graph.exprs.values(expr).any(|read| read == value);
        self.graph.nodes[node].exprs().into_iter().filter(reads).count()
    }

    /// Whether `node` may put its result in `value`'s registers, as nothing needs them afterwards.
    pub(crate) fn may_overwrite(&self, value: ValueId, node: NodeIndex) -> bool {
        // A transposition renames registers, which keeps them in use.
        let is_done =
            |user| user <= node && !matches!(self.graph.nodes[user], Node::Transpose { .. });
        let mut region = self.region_of(node);
        while region != self.graph.value(value).region {
            match self.graph.regions[region].parent {
                Some((owner, outer)) if matches!(self.graph.nodes[owner], Node::Branch { .. }) => {
                    region = outer
                }
                _ => return false,
            }
        }
        self.users(value).all(is_done) && self.mentions(node, value) == 1
    }

    /// Whether `load` could as well happen at `user`: nothing between them changes memory.
    pub(crate) fn can_defer(&self, load: NodeIndex, user: NodeIndex) -> bool {
        let mut between =
            self.region(self.region_of(load)).filter(|&(node, _)| load < node && node < user);
        self.region_of(load) == self.region_of(user) && between.all(|(_, node)| node.is_pure())
    }

    /// Whether `region` is `outer` or lies within it.
    pub(crate) fn is_within(&self, region: usize, outer: usize) -> bool {
        let parent = |&region: &usize| self.graph.regions[region].parent.map(|(_, parent)| parent);
        std::iter::successors(Some(region), parent).any(|region| region == outer)
    }

    /// The live nodes in `region` and in the regions within it.
    pub(crate) fn within(&self, region: usize) -> impl Iterator<Item = (NodeIndex, &'g Node)> {
        self.nodes().filter(move |&(node, _)| self.is_within(self.region_of(node), region))
    }

    /// The store or yield that could do the load `value` as it goes, being its only reader.
    pub(crate) fn fusing_reader(&self, value: ValueId) -> Option<NodeIndex> {
        let (graph, info, mut users) = (self.graph, self.graph.value(value), self.users(value));
        let (Node::Load { .. }, Some(user), None) =
            (&graph.nodes[info.node], users.next(), users.next())
        else {
            return None;
        };
        let reads = |term: &Term| graph.exprs.values(term.expr).any(|read| read == value);
        let can_fuse = matches!(graph.nodes[user], Node::Store { .. } | Node::Yield(_))
            && info.shape != [1, 1]
            && graph.nodes[user].terms().iter().any(|term| term.shape == info.shape && reads(term))
            && self.mentions(user, value) == 1
            && self.can_defer(info.node, user);
        can_fuse.then_some(user)
    }
}
