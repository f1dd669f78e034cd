//! Loops and branches, and the registers that carry values through them.

use gpu_arch::RegisterFile;
use isa::{Label, Operand, VirtualRegister, operands};

use super::{Emitter, tile::element_register};
use crate::{
    Condition, Result,
    expr::{ExprId, Facts, Op, Type, ValueId, Variance},
    graph::Access,
    tile::{self, BlockId, Loop, OpId},
};

/// How far past a loop to look for scalars that are worth keeping through it.
const OPS_AHEAD: usize = 8;

impl Emitter<'_> {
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
        if self.holding.last() == Some(&condition) && self.code.exprs.as_int(condition).is_none() {
            return emit(self);
        }
        let end = self.code.ctx.label(name);
        self.code.branch_unless(condition, end);
        self.code.open_scope(false);
        self.holding.push(condition);
        emit(self)?;
        self.holding.pop();
        self.code.close_scope();
        self.code.ctx.place(end);
        Ok(())
    }

    /// Emits the maps from `first` on that share its `guard`, for a wave to skip unless that holds in
    /// some lane.
    pub(super) fn guarded_maps(&mut self, first: OpId, guard: &tile::Operand) {
        let kernel = self.kernel;
        let maps = kernel.guarded_together(self.uses.block(first), first);
        if maps.is_empty() {
            return;
        }
        let mut conditions = self.evaluate(guard, kernel.layout_of(guard)).elements;
        conditions.sort_unstable();
        conditions.dedup();
        let (exprs, end) = (&mut self.code.exprs, self.code.ctx.label("unchanged"));
        let any = conditions.into_iter().reduce(|any, one| exprs.binary(Op::Or, any, one));
        let any = any.expect("a tile has elements");
        // The second of two uniform conditions is tested only when the first holds.
        let both = exprs.matches(any, Op::And).filter(|_| exprs.facts(any).is_uniform());
        self.code.branch_unless_any(both.map_or(any, |[first, ..]| first), end);
        self.code.open_scope(false);
        both.into_iter().for_each(|[_, second, _]| self.code.branch_unless(second, end));
        maps.iter().for_each(|&map| self.whole_map(map));
        self.code.close_scope();
        self.code.ctx.place(end);
        for result in maps.iter().map(|&map| kernel[map].result()) {
            self.bind_held(result, &self.storage_of(result));
        }
    }

    /// Says whether the code from here on keeps its order as a steady state, and returns what held.
    pub(super) fn pace(&mut self, is_paced: bool) -> bool {
        if is_paced != self.is_paced {
            self.code.ctx.keep_order(is_paced);
        }
        std::mem::replace(&mut self.is_paced, is_paced)
    }

    pub(super) fn branch(&mut self, op: OpId, condition: ExprId, body: BlockId) -> Result<()> {
        let condition = self.scalar(condition);
        self.enter(op);
        self.only_if("end_if", condition, |this| {
            this.refresh_carried(op);
            this.block(body)
        })?;
        self.leave(op);
        Ok(())
    }

    /// A pipelined loop does the iterations whose tiles need no guards. Unless it can do the others
    /// too, a plain loop does.
    pub(super) fn emit_loop(&mut self, op: OpId, inner: &Loop) -> Result<()> {
        let [start, end] = [inner.start, inner.end].map(|bound| self.scalar(bound));
        match &inner.pipeline {
            None => {
                self.enter(op);
                self.repeat(op, [start, end], "loop", |this, counter| {
                    this.plain_iteration(op, counter)
                })?;
            }
            Some(pipeline) if pipeline.is_counted() => {
                if let Some(done) = self.pipelined_run(op, [start, end], None)? {
                    let rest = self.code.exprs.binary(Op::Add, start, done);
                    self.forget(op);
                    self.repeat(op, [rest, end], "tail", |this, counter| {
                        this.plain_iteration(op, counter)
                    })?;
                }
            }
            // Any tile may need guards. The pipeline stops before it, and starts again after it.
            Some(_) => {
                self.enter(op);
                self.repeat(op, [start, end], "restart", |this, counter| {
                    let first = this.code.leaf(counter, this.index_facts(op));
                    this.pipelined_run(op, [first, end], Some(counter))?;
                    this.forget(op);
                    let next = this.code.leaf(counter, Facts::new(Type::I32, Variance::Uniform));
                    let is_left = this.code.exprs.binary(Op::Lt, next, end);
                    this.only_if("guarded_end", is_left, |this| {
                        this.in_source_order(true, |this| this.plain_iteration(op, counter))
                    })
                })?;
            }
        }
        self.forget(op);
        self.leave(op);
        Ok(())
    }

    /// Frees the registers of all that has been computed, for the loop `op`. If that resumes, the
    /// scalars that place the next few accesses stay, such as a workgroup's position among the tiles.
    fn forget(&mut self, op: OpId) {
        let (kernel, uses) = (self.kernel, self.uses);
        let later = &uses.ops()[uses.position(op) as usize + 1 + uses.within(op).len()..];
        let later = later.iter().take(if kernel.resumes(op) { OPS_AHEAD } else { 0 });
        let places = later.filter_map(|&op| kernel[op].access()).flat_map(Access::exprs);
        let needed: Vec<_> = places.map(|expr| self.scalar(expr)).collect();
        self.code.forget(&needed);
    }

    /// Emits `advance` in a loop until it has brought a counter from `start` to `end`.
    fn repeat(
        &mut self,
        op: OpId,
        [start, end]: [ExprId; 2],
        name: &str,
        advance: impl FnOnce(&mut Self, VirtualRegister) -> Result<()>,
    ) -> Result<()> {
        let (kernel, inner) = (self.kernel, self.kernel[op].as_loop().expect("it is a loop"));
        // From its second iteration on, a body meets the LDS that it used itself.
        self.lds_was_used = true;
        let is_innermost =
            !self.uses.within(op).iter().any(|&inside| kernel[inside].as_loop().is_some());
        let is_hot = inner.pipeline.is_none() && is_innermost && !kernel.is_frugal;
        let is_tail = inner.pipeline.as_ref().is_some_and(|pipeline| pipeline.is_counted());
        let is_slow_path = self.uses.is_slow_path(kernel, op);
        let runs = self.code.exprs.binary(Op::Lt, start, end);
        self.only_if("loop_end", runs, |this| {
            let counter = this.code.ctx.named_register("loop index", RegisterFile::Scalar, 1);
            this.code.write(start, counter);
            let (end, again) = (this.code.scalar(end), this.code.ctx.label(name));
            this.forget(op);
            if is_tail {
                this.reload_indices(op);
            }
            this.code.open_scope(is_hot);
            this.in_source_order(is_tail || is_slow_path, |this| {
                this.code.ctx.place(again);
                advance(this, counter)?;
                this.branch_back(counter, end, again);
                Ok(())
            })?;
            this.code.close_scope();
            Ok(())
        })
    }

    pub(super) fn branch_back(&mut self, counter: VirtualRegister, end: Operand, again: Label) {
        self.code.ctx.op("s_cmp_lt_i32", &operands![counter, end]);
        self.code.ctx.branch_if(Condition::Scc, again);
    }

    /// Spares the scheduler code that seldom runs, if it `is_cold`.
    fn in_source_order(
        &mut self,
        is_cold: bool,
        emit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !is_cold {
            return emit(self);
        }
        self.code.ctx.keep_order(true);
        emit(self)?;
        self.code.ctx.keep_order(false);
        Ok(())
    }

    /// The iteration that `counter` names, after which that names the next.
    fn plain_iteration(&mut self, op: OpId, counter: VirtualRegister) -> Result<()> {
        let index = self.code.leaf(counter, self.index_facts(op));
        self.bind_scalar(self.index_of(op), index);
        self.refresh_carried(op);
        self.block(self.body_of(op))?;
        self.code.ctx.op("s_add_i32", &operands![counter, counter, 1]);
        Ok(())
    }

    pub(super) fn body_of(&self, op: OpId) -> BlockId {
        self.kernel[op].body().expect("it is a loop or branch")
    }

    pub(super) fn index_of(&self, op: OpId) -> ValueId {
        self.kernel[self.body_of(op)].arguments[self.kernel[op].results.len()]
    }

    /// What is known of a loop's index.
    pub(super) fn index_facts(&self, op: OpId) -> Facts {
        *self.kernel.exprs.facts(self.kernel[self.index_of(op)].expr)
    }

    /// Puts the initial values of a loop or branch in the registers that carry them.
    pub(super) fn enter(&mut self, op: OpId) {
        let kernel = self.kernel;
        for (initial, &carried) in
            kernel[op].operands.iter().zip(&kernel[self.body_of(op)].arguments)
        {
            if self.zero_sums(carried, initial) {
                continue;
            }
            let storage = self.storage_for(carried);
            if kernel[carried].reuses.is_none() || kernel[carried].reuses != kernel.plain(initial) {
                self.fill(initial, &storage);
            }
            self.bind_held(carried, &storage);
        }
    }

    /// Makes the carried values stand for whatever their registers hold now.
    pub(super) fn refresh_carried(&mut self, op: OpId) {
        let kernel = self.kernel;
        for &carried in &kernel[self.body_of(op)].arguments[..kernel[op].results.len()] {
            self.bind_held(carried, &self.storage_of(carried));
        }
    }

    fn leave(&mut self, op: OpId) {
        for &result in &self.kernel[op].results {
            let storage = self.storage_for(result);
            self.bind_held(result, &storage);
        }
    }

    /// Copies the yielded values that are not in the registers that carry them yet.
    pub(super) fn carry(&mut self, op: OpId) {
        let kernel = self.kernel;
        for (next, &carried) in
            kernel[op].operands.iter().zip(&kernel[self.uses.block(op)].arguments)
        {
            let next = kernel.plain(next).expect("yielded values are computed");
            if kernel.storage(next) != kernel.storage(carried) {
                let (layout, [to, from]) =
                    (kernel.layout(carried), [carried, next].map(|value| self.storage_of(value)));
                for index in 0..layout.len() {
                    self.code.ctx.copy(
                        element_register(&to, layout, index),
                        element_register(&from, layout, index),
                    );
                }
            }
        }
    }
}
