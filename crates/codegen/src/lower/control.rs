//! Loops and branches, and the registers that carry values through them.

use std::rc::Rc;

use gpu_arch::RegisterFile;
use isa::operands;
use petgraph::graph::NodeIndex;

use super::{
    Lowering,
    pipeline::Running,
    tile::{Tile, element_register},
};
use crate::{
    Condition, Result,
    expr::{Expr, ExprId, Facts, Op, Type, ValueId, Variance},
    graph::{Body, Node, Term},
};

impl<'p> Lowering<'p> {
    /// Emits the first case whose condition holds, or else the case after the last.
    pub(super) fn either(
        &mut self,
        name: &str,
        conditions: &[ExprId],
        mut emit: impl FnMut(&mut Self, usize),
    ) {
        let mut end = None;
        let mut skipped = 0;
        for case in 0..=conditions.len() {
            let condition = conditions.get(case).copied();
            match condition.filter(|&condition| self.code.exprs.as_int(condition) != Some(1)) {
                Some(condition) if self.code.exprs.as_int(condition) == Some(0) => {}
                Some(condition) => {
                    let next = self.code.ctx.label(name);
                    self.code.branch_unless(condition, next);
                    self.code.open_scope(false);
                    emit(self, case);
                    self.code.close_scope();
                    let end = *end.get_or_insert_with(|| self.code.ctx.label("joined"));
                    self.code.ctx.jump(end);
                    self.code.ctx.place(next);
                    self.code.open_scope(false);
                    skipped += 1;
                }
                None => {
                    emit(self, case);
                    break;
                }
            }
        }
        (0..skipped).for_each(|_| self.code.close_scope());
        end.into_iter().for_each(|end| self.code.ctx.place(end));
    }

    /// Emits code that runs only if `condition` holds.
    pub(super) fn only_if(
        &mut self,
        name: &str,
        condition: ExprId,
        emit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.code.exprs.as_int(condition) == Some(0) {
            return Ok(());
        }
        let end = self.code.ctx.label(name);
        self.code.branch_unless(condition, end);
        self.code.open_scope(false);
        emit(self)?;
        self.code.close_scope();
        self.code.ctx.place(end);
        Ok(())
    }

    pub(super) fn branch(&mut self, node: NodeIndex, condition: ExprId, body: &Body) -> Result<()> {
        let condition = self.scalar(condition);
        let homes = self.enter(node, body)?;
        self.only_if("end_if", condition, |this| this.iteration(body, &homes, None))?;
        self.rebind(&body.results, &homes);
        Ok(())
    }

    /// A pipelined loop does the iterations whose tiles need no guards, and a plain one the rest.
    pub(super) fn lower_loop(
        &mut self,
        node: NodeIndex,
        bounds: [ExprId; 2],
        index: ValueId,
        body: &Body,
    ) -> Result<()> {
        let plan = self.plan;
        let [mut start, end] = bounds.map(|bound| self.scalar(bound));
        let pipeline = plan.pipelines.get(&node);
        let homes = match pipeline {
            Some(pipeline) => {
                let (homes, done) =
                    self.pipelined_loop(node, pipeline, [start, end], index, body)?;
                start = self.code.exprs.binary(Op::Add, start, done);
                self.code.forget();
                homes
            }
            None => self.enter(node, body)?,
        };
        // From its second iteration on, a body meets the LDS that it used itself.
        self.lds_was_used = true;
        let is_innermost =
            !plan.uses.within(body.region).any(|(_, node)| matches!(node, Node::Loop { .. }));
        let runs = self.code.exprs.binary(Op::Lt, start, end);
        self.only_if("loop_end", runs, |this| {
            let counter = this.code.ctx.named_register("loop index", RegisterFile::Scalar, 1);
            this.code.write(start, counter);
            let (end, again) = (
                this.code.scalar(end),
                this.code.ctx.label(if pipeline.is_some() { "tail" } else { "loop" }),
            );
            this.code.forget();
            this.code.open_scope(
                pipeline.is_none()
                    && is_innermost
                    && plan.thrift == crate::passes::Thrift::Generous,
            );
            if pipeline.is_some() {
                this.code.ctx.keep_order(true);
            }
            this.code.ctx.place(again);
            let value = this.code.leaf(counter, this.index_facts(index));
            this.bind_scalar(index, value);
            this.iteration(body, &homes, None)?;
            this.code.ctx.op("s_add_i32", &operands![counter, counter, 1]);
            this.code.ctx.op("s_cmp_lt_i32", &operands![counter, end]);
            this.code.ctx.branch_if(Condition::Scc, again);
            if pipeline.is_some() {
                this.code.ctx.keep_order(false);
            }
            this.code.close_scope();
            Ok(())
        })?;
        self.code.forget();
        self.rebind(&body.results, &homes);
        Ok(())
    }

    /// What the graph knows of a loop's index.
    pub(super) fn index_facts(&self, index: ValueId) -> Facts {
        let exprs = &self.plan.graph.exprs;
        exprs
            .find(Expr::Value(index), Type::I32)
            .map_or(Facts::new(Type::I32, Variance::Uniform), |id| *exprs.facts(id))
    }

    /// Puts the initial values in the registers that carry them.
    pub(super) fn enter(&mut self, node: NodeIndex, body: &Body) -> Result<Vec<Rc<Tile>>> {
        let mut homes = Vec::new();
        for (&term, &carried) in body.initial.iter().zip(&body.carried) {
            let uniform = self.uniform_layout();
            let layout =
                if term.shape == [1, 1] { &uniform } else { self.plan.layouts.of_value(carried) };
            let storage = self.destination(node, term, layout);
            let home = self.held(
                layout,
                &storage,
                self.plan.graph.value(carried).ty,
                term.shape == [1, 1],
            );
            if !self.is_at_home(term, &home) {
                self.fill(term, layout, &storage)?;
            }
            homes.push(home);
        }
        Ok(homes)
    }

    /// One run of `body`, from and to the registers of `homes`.
    pub(super) fn iteration(
        &mut self,
        body: &Body,
        homes: &[Rc<Tile>],
        pipeline: Option<&mut Running<'p>>,
    ) -> Result<()> {
        self.rebind(&body.carried, homes);
        self.region(body.region, homes, pipeline)
    }

    /// Binds `values` to whatever the registers of `homes` hold now.
    fn rebind(&mut self, values: &[ValueId], homes: &[Rc<Tile>]) {
        for (&value, home) in values.iter().zip(homes) {
            let info = self.plan.graph.value(value);
            let tile = self.held(&home.layout, storage_of(home), info.ty, info.shape == [1, 1]);
            self.bind(value, tile);
        }
    }

    fn is_at_home(&self, term: Term, home: &Tile) -> bool {
        let tile = self.plan.uses.plain(term).and_then(|value| self.values[value.index()].as_ref());
        tile.is_some_and(|tile| tile.shares_storage(home))
    }

    /// The values that computing `term` reads, with those that place its fused loads.
    fn values_read(&self, term: Term) -> Vec<ValueId> {
        let graph = self.plan.graph;
        let fused = graph.exprs.values(term.expr).filter(|&value| self.plan.is_fused(value));
        let places = fused.flat_map(|value| graph.nodes[graph.value(value).node].exprs());
        places.chain([term.expr]).flat_map(|expr| graph.exprs.values(expr)).collect()
    }

    /// Moves the next values into `homes`, as if all at once.
    pub(super) fn carry(&mut self, values: &[Term], homes: &[Rc<Tile>]) -> Result<()> {
        let graph = self.plan.graph;
        let mut deferred = Vec::new();
        for (slot, (&term, home)) in values.iter().zip(homes).enumerate() {
            if self.is_at_home(term, home) {
                continue;
            }
            // An element may be computed from the old one in its own register, but from no other.
            let is_needed = values[slot..].iter().enumerate().any(|(later, reader)| {
                self.values_read(*reader).into_iter().any(|value| {
                    matches!(graph.nodes[graph.value(value).node], Node::Transpose { .. })
                        || later > 0
                            && self.values[value.index()]
                                .as_ref()
                                .is_some_and(|tile| tile.shares_storage(home))
                })
            });
            if is_needed {
                let spare =
                    self.allocate(&home.layout, graph.exprs.ty(term.expr), term.shape == [1, 1]);
                self.fill(term, &home.layout, &spare)?;
                deferred.push((spare, home));
            } else {
                self.fill(term, &home.layout, storage_of(home))?;
            }
        }
        for (spare, home) in deferred {
            for index in 0..home.layout.len() {
                let [to, from] = [storage_of(home), &spare]
                    .map(|storage| element_register(storage, &home.layout, index));
                self.code.ctx.copy(to, from);
            }
        }
        Ok(())
    }
}

fn storage_of(home: &Tile) -> &Rc<[isa::VirtualRegister]> {
    home.storage.as_ref().expect("a carried value has registers")
}
