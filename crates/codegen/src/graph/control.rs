//! Loops, branches and the ordering of memory between workgroups.

use petgraph::graph::NodeIndex;

use super::{
    Body, Builder, GraphError, IntoValue, Node, Region, Term, Value,
    draft::{Checked, Draft},
    value::broadcast,
};
use crate::expr::{Facts, Type, ValueId, Variance};

/// The deepest nesting of loops and branches.
const MAX_NESTING: usize = 16;

/// A counted loop, waiting for its body.
#[derive(Clone, Copy, Debug)]
#[must_use = "a loop does nothing until it is given a body"]
pub struct Loop<'g> {
    builder: &'g Builder,
    bounds: [Value<'g>; 2],
    pipelined: bool,
}

impl Builder {
    /// A loop whose index counts from `start` up to, but not including, `end`.
    pub fn range<'g>(&'g self, start: impl IntoValue<'g>, end: impl IntoValue<'g>) -> Loop<'g> {
        Loop {
            builder: self,
            bounds: [start.into_value(self), end.into_value(self)],
            pipelined: true,
        }
    }

    /// Runs `body` if the scalar `condition` holds.
    pub fn when(&self, condition: Value<'_>, body: impl FnOnce()) {
        self.update_when(condition, [], |[]| {
            body();
            []
        });
    }

    /// What `body` makes of `values` if the scalar `condition` holds, and otherwise `values`.
    pub fn update_when<'g, const N: usize>(
        &'g self,
        condition: Value<'_>,
        values: [Value<'g>; N],
        body: impl FnOnce([Value<'g>; N]) -> [Value<'g>; N],
    ) -> [Value<'g>; N] {
        let opened = self.attempt(|draft| {
            let condition = draft.condition(condition, "a branch")?;
            draft.open_body(&values, |body| Node::Branch { condition, body })
        });
        self.fill_body(opened, values, body)
    }

    /// Publishes the workgroup's stores so far, to itself and to others. A workgroup that sees a later
    /// [`atomic_add`](super::Pointer::atomic_add) of this one, and then acquires, sees them too.
    pub fn release(&self) {
        self.attempt(|draft| draft.push(Node::Release));
    }

    /// Makes later loads see what was released before the atomics that this workgroup has seen.
    pub fn acquire(&self) {
        self.attempt(|draft| draft.push(Node::Acquire));
    }

    fn fill_body<'g, const N: usize>(
        &'g self,
        opened: Option<(NodeIndex, Vec<Term>)>,
        initial: [Value<'g>; N],
        body: impl FnOnce([Value<'g>; N]) -> [Value<'g>; N],
    ) -> [Value<'g>; N] {
        let values =
            |terms: Vec<Term>| std::array::from_fn(|i| Value { builder: self, term: terms[i] });
        let Some((node, carried)) = opened else { return initial };
        let next = body(values(carried));
        self.attempt(|draft| draft.close_body(node, &next)).map_or(initial, values)
    }
}

impl<'g> Loop<'g> {
    /// Does not prefetch the tiles that the body multiplies. That halves the loop's code, which
    /// suits one that runs once or twice.
    pub fn unpipelined(self) -> Self {
        Self { pipelined: false, ..self }
    }

    /// Runs `body` with each index.
    pub fn for_each(self, body: impl FnOnce(Value<'g>)) {
        self.fold([], |index, []| {
            body(index);
            []
        });
    }

    /// Runs `body` with each index and the values it last returned, starting from `initial`.
    /// Returns the last values. They keep the shapes and types of `initial`.
    pub fn fold<const N: usize>(
        self,
        initial: [Value<'g>; N],
        body: impl FnOnce(Value<'g>, [Value<'g>; N]) -> [Value<'g>; N],
    ) -> [Value<'g>; N] {
        let Self { builder, bounds: [first, _], pipelined } = self;
        let mut index = first;
        let opened = builder.attempt(|draft| {
            let [start, end] = self.bounds.map(|bound| draft.index(bound, "a loop's bound"));
            let (start, end) = (start?, end?);
            let (min, max) = (draft.graph.exprs.facts(start).min, draft.graph.exprs.facts(end).max);
            let facts = Facts::new(Type::I32, Variance::Uniform).within(min, min.max(max - 1));
            let id = ValueId((draft.graph.values.len() + N) as u32);
            let opened = draft.open_body(&initial, |body| Node::Loop {
                start,
                end,
                index: id,
                pipelined,
                body,
            })?;
            index.term = draft.define(Some(opened.0), facts, [1, 1]).1;
            Ok(opened)
        });
        builder.fill_body(opened, initial, |carried| body(index, carried))
    }
}

impl Draft {
    /// Adds a loop or branch and enters it. Returns the carried values as its body sees them.
    fn open_body(
        &mut self,
        initial: &[Value<'_>],
        node: impl FnOnce(Body) -> Node,
    ) -> Checked<(NodeIndex, Vec<Term>)> {
        if self.open.len() > MAX_NESTING {
            return Err(GraphError::Limit(format!(
                "loops and branches nest more than {MAX_NESTING} deep; merge some"
            )));
        }
        let initial = initial.iter().map(|&value| self.own(value)).collect::<Checked<Vec<_>>>()?;
        initial.iter().try_for_each(|&term| self.holdable(term, "carried"))?;
        let (region, first) = (self.graph.regions.len(), self.graph.values.len());
        let carried = (first..first + initial.len()).map(|id| ValueId(id as u32)).collect();
        let index = self.push(node(Body {
            region,
            initial: initial.clone(),
            carried,
            results: Vec::new(),
        }))?;
        self.graph.regions.push(Region { nodes: Vec::new(), parent: Some((index, self.region())) });
        self.open.push(region);
        Ok((index, self.define_like(index, &initial).into_iter().map(|value| value.1).collect()))
    }

    fn close_body(&mut self, node: NodeIndex, next: &[Value<'_>]) -> Checked<Vec<Term>> {
        let initial = self.graph.nodes[node].terms();
        let mut yielded = Vec::new();
        for (&before, &after) in initial.iter().zip(next) {
            let after = self.own(after)?;
            let (expected, found) = (self.ty(before), self.ty(after));
            if expected != found {
                return Err(GraphError::Type(format!(
                    "a carried value starts as {expected} but becomes {found}; cast it"
                )));
            }
            yielded.push(broadcast(after, before.shape).map_err(|_| {
                GraphError::Shape(format!(
                    "a carried value starts as {}x{} but becomes {}x{}; broadcast the initial value",
                    before.shape[0], before.shape[1], after.shape[0], after.shape[1]
                ))
            })?);
        }
        self.push(Node::Yield(yielded))?;
        self.open.pop();
        let (results, terms) = self.define_like(node, &initial).into_iter().unzip();
        if let Node::Loop { body, .. } | Node::Branch { body, .. } = &mut self.graph.nodes[node] {
            body.results = results;
        }
        Ok(terms)
    }

    fn define_like(&mut self, node: NodeIndex, terms: &[Term]) -> Vec<(ValueId, Term)> {
        let define = |&term: &Term| {
            self.define(Some(node), Facts::new(self.ty(term), Variance::Lane), term.shape)
        };
        terms.iter().map(define).collect()
    }
}
