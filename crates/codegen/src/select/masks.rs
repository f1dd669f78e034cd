//! Accesses that only some lanes make, and the masks that selections take.

use super::{Form, Selector};
use crate::{
    Context,
    expr::{Expr, ExprId, Op},
};

/// The latest access under a mask.
#[derive(Clone, Copy)]
pub(super) struct Masked {
    condition: ExprId,
    /// How many instructions there were once all lanes were on again.
    end: usize,
}

impl Selector {
    /// Runs `emit` with only those lanes on for which `condition` holds. The others stay off between
    /// two such accesses if the second needs none of them, and nothing is emitted in between.
    pub(crate) fn masked(&mut self, condition: ExprId, emit: impl FnOnce(&mut Context)) {
        match self.exprs.as_int(condition) {
            Some(0) => {}
            Some(_) => emit(&mut self.ctx),
            None => {
                self.switch_lanes(condition);
                emit(&mut self.ctx);
                self.ctx.copy(self.ctx.exec(), -1);
                self.last_masked = Some(Masked { condition, end: self.ctx.emitted() });
            }
        }
    }

    /// Computes the masks that `words` are selected by. A mask cannot be read at once.
    pub(crate) fn prepare_masks(&mut self, words: &[ExprId]) {
        for &word in words {
            if let Some([condition, ..]) = self.fusable(word, Op::Select) {
                self.mask(condition);
            }
        }
    }

    fn switch_lanes(&mut self, condition: ExprId) {
        let last = self.last_masked.filter(|last| last.end == self.ctx.emitted());
        let wider = last.map(|last| last.condition).filter(|&it| self.narrows(condition, it));
        if wider.is_some() {
            self.ctx.retract();
        }
        if wider != Some(condition) {
            // Masks are many and take two SGPRs each, so this one is not kept.
            let mask = self.compute_mask(condition);
            self.ctx.copy(self.ctx.exec(), mask);
        }
    }

    /// Whether `condition` implies `wider`, and takes no vector instruction but its comparison.
    fn narrows(&self, condition: ExprId, wider: ExprId) -> bool {
        let threshold = |id| match self.exprs.get(id) {
            Expr::Apply(op @ (Op::Lt | Op::Le), [least, room, _]) => {
                Some((self.exprs.as_int(least)? + i64::from(op == Op::Lt), room))
            }
            _ => None,
        };
        let is_stricter = |((least, room), (other, same)): ((i64, ExprId), _)| {
            least >= other && room == same && self.lookup(room, Form::Vector).is_some()
        };
        condition == wider || threshold(condition).zip(threshold(wider)).is_some_and(is_stricter)
    }
}
