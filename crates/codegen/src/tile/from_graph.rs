//! A graph as tile IR, operation for operation.

use gpu_arch::Target;

use super::{Block, BlockId, Kernel, Kind, Loop, Op, Operand};
use crate::{
    expr::{Expr, Facts, ValueId, Variance},
    graph::{Access, Body, Graph, Node, Term},
};

impl Kernel {
    /// Values keep their numbers, and expressions their ids.
    pub(crate) fn from_graph(graph: &Graph, target: Target, waves: u32) -> Self {
        let mut kernel = Self::new(graph.name.clone(), target, waves);
        kernel.exprs = graph.exprs.with_room(graph.exprs.len() * 3 / 2);
        // The passes add up to twice as many again.
        kernel.values.reserve(3 * graph.values.len());
        kernel.ops.reserve(3 * graph.nodes.node_count());
        kernel.parameters.clone_from(&graph.parameters);
        kernel.assumptions = graph.preconditions.iter().map(|&(condition, _)| condition).collect();
        for (value, id) in graph.values.iter().zip(0..) {
            let known = graph.exprs.find(Expr::Value(ValueId(id)), value.ty);
            let facts =
                known.map_or(Facts::new(value.ty, Variance::Lane), |expr| *graph.exprs.facts(expr));
            kernel.define_with(facts, value.shape);
        }
        kernel[BlockId::ENTRY] = kernel.block_of(graph, 0, Vec::new());
        kernel
    }

    fn block_of(&mut self, graph: &Graph, region: usize, arguments: Vec<ValueId>) -> Block {
        let op = |&node| {
            let op = self.op_of(graph, &graph.nodes[node]);
            self.add(op)
        };
        Block {
            arguments,
            ops: graph.regions[region].nodes.iter().map(op).collect(),
            schedule: Vec::new(),
        }
    }

    fn op_of(&mut self, graph: &Graph, node: &Node) -> Op {
        let operand = |Term { expr, shape }| Operand { expr, shape, layout: None };
        let mut operands: Vec<_> = node.terms().into_iter().map(operand).collect();
        let (kind, result) = match *node {
            Node::Load { access, blocking, result } => {
                let blocking = blocking.map(|blocking| blocking.layout(graph.value(result).shape));
                (
                    Kind::Load { access: self.without_indices(access, &mut operands), blocking },
                    Some(result),
                )
            }
            Node::Store { access, atomic, found, .. } => {
                (Kind::Store { access: self.without_indices(access, &mut operands), atomic }, found)
            }
            Node::Multiply { result, .. } => {
                operands.rotate_right(1);
                (Kind::Product(None), Some(result))
            }
            Node::Reduce { reduction, axis, result, .. } => {
                (Kind::Reduce { reduction, axis }, Some(result))
            }
            Node::Scan { reduction, axis, result, .. } => {
                (Kind::Scan { reduction, axis }, Some(result))
            }
            Node::Transpose { result, .. } => (Kind::Transpose, Some(result)),
            Node::Reindex { reindexing, result, .. } => (Kind::Reindex(reindexing), Some(result)),
            Node::Loop { start, end, index, pipelined, ref body } => {
                let body = self.body_of(graph, body, Some(index));
                (
                    Kind::Loop(Loop {
                        start,
                        end,
                        body,
                        is_unpipelined: !pipelined,
                        pipeline: None,
                    }),
                    None,
                )
            }
            Node::Branch { condition, ref body } => {
                (Kind::Branch { condition, body: self.body_of(graph, body, None) }, None)
            }
            Node::Yield(_) => (Kind::Yield, None),
            Node::Release => (Kind::Release, None),
            Node::Acquire => (Kind::Acquire, None),
            Node::AtomicAdd { address, buffer, amount, result } => {
                (Kind::AtomicAdd { address, buffer, amount }, Some(result))
            }
            Node::Assert { condition, ref message } => {
                (Kind::Assert { condition, message: message.clone() }, None)
            }
        };
        let carried_out = node.body().into_iter().flat_map(|body| body.results.iter().copied());
        Op { kind, operands, results: result.into_iter().chain(carried_out).collect() }
    }

    fn body_of(&mut self, graph: &Graph, body: &Body, index: Option<ValueId>) -> BlockId {
        let block =
            self.block_of(graph, body.region, body.carried.iter().copied().chain(index).collect());
        self.add_block(block)
    }

    /// Moves the indices of gathered axes to `operands`, where they broadcast to the whole tile.
    fn without_indices(&mut self, mut access: Access, operands: &mut Vec<Operand>) -> Access {
        for axis in 0..2 {
            if access.gathered[axis] {
                let expr = std::mem::replace(&mut access.origin[axis], self.exprs.int(0));
                operands.push(Operand { expr, shape: access.shape, layout: None });
            }
        }
        access
    }
}
