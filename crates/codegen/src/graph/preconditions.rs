//! The conditions that every launch must meet, besides those that the graph asserts.

use isa::ArgType;

use super::{Graph, Node};
use crate::expr::{Expr, ExprId, Op, Type};

/// What [`Pointer::needed_if`](super::Pointer::needed_if) has said of a pointer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Need {
    pub(super) pointer: ExprId,
    pub(super) condition: ExprId,
}

impl Graph {
    /// Refuses a launch that passes null for a pointer that the kernel would use.
    ///
    /// Only some of an access's conditions are known at launch. A pointer that may be left out gets
    /// the benefit of the doubt about the others, unless it has a [`Need`].
    pub(super) fn require_pointers(&mut self, needs: &[Need]) {
        let is_launched = self.is_launched();
        for index in 0..self.parameters.len() {
            let parameter = &self.parameters[index];
            let pointer = self.exprs.find(Expr::Parameter(index as u32), Type::I64);
            let (ArgType::Pointer, Some(pointer)) = (parameter.ty, pointer) else { continue };
            let need = needs.iter().rfind(|need| need.pointer == pointer);
            let is_strict = parameter.default.is_none() || need.is_some();
            let message =
                format!("`{}` is null, but this launch uses it; pass a buffer", parameter.name);

            let mut is_used = self.is_touched(pointer, is_strict);
            for condition in [is_launched].into_iter().chain(need.map(|need| need.condition)) {
                is_used = self.exprs.binary(Op::And, is_used, condition);
            }
            if !self.exprs.is_known_at_launch(is_used) {
                is_used = self.exprs.boolean(is_strict);
            }
            let (is_given, is_unused) =
                (self.exprs.with_int(Op::Ne, pointer, 0), self.exprs.not(is_used));
            let condition = self.exprs.binary(Op::Or, is_given, is_unused);
            if self.exprs.as_int(condition).is_none() {
                self.pointer_checks.push((condition, message));
            }
        }
    }

    /// Whether the grid has a workgroup. Every pointer's check repeats this, so it is kept short.
    fn is_launched(&mut self) -> ExprId {
        let mut sizes = Vec::new();
        for size in self.grid {
            sizes.extend(self.exprs.natural_factors(size).unwrap_or_else(|| vec![size]));
        }
        sizes.sort();
        sizes.dedup();
        sizes.into_iter().fold(self.exprs.boolean(true), |all, size| {
            let is_positive = self.is_positive(size);
            self.exprs.binary(Op::And, all, is_positive)
        })
    }

    /// Whether some access to `buffer` happens. A condition that only the kernel knows counts as
    /// `unknown`.
    fn is_touched(&mut self, buffer: ExprId, unknown: bool) -> ExprId {
        let mut any = self.exprs.boolean(false);
        for region in 0..self.regions.len() {
            for position in 0..self.regions[region].nodes.len() {
                let node = &self.nodes[self.regions[region].nodes[position]];
                let is_dead = |result| self.users(result).next().is_none();
                if node.buffer() != Some(buffer)
                    || matches!(*node, Node::Load { result, .. } if is_dead(result))
                {
                    continue;
                }
                let extents: Vec<_> =
                    node.access().into_iter().flat_map(|access| access.extent).collect();
                let mut conditions = self.conditions_to_enter(region);
                conditions.extend(extents.into_iter().map(|extent| self.is_positive(extent)));
                let mut all = self.exprs.boolean(true);
                for mut condition in conditions {
                    if !self.exprs.is_known_at_launch(condition) {
                        condition = self.exprs.boolean(unknown);
                    }
                    all = self.exprs.binary(Op::And, all, condition);
                }
                any = self.exprs.binary(Op::Or, any, all);
            }
        }
        any
    }

    /// The condition of each branch and loop around `region`.
    fn conditions_to_enter(&mut self, mut region: usize) -> Vec<ExprId> {
        let mut conditions = Vec::new();
        while let Some((owner, outer)) = self.regions[region].parent {
            conditions.extend(match self.nodes[owner] {
                Node::Branch { condition, .. } => Some(condition),
                Node::Loop { start, end, .. } => Some(self.exprs.binary(Op::Lt, start, end)),
                _ => None,
            });
            region = outer;
        }
        conditions
    }

    fn is_positive(&mut self, size: ExprId) -> ExprId {
        let zero = self.exprs.int(0);
        self.exprs.binary(Op::Lt, zero, size)
    }
}
