//! Reductions: within each thread, then across lanes, then across waves.

use super::{
    Emitter,
    tile::{Formula, Tile},
};
use crate::{
    Result,
    expr::{Arena, Expr, ExprId, Facts, MachineOp, Op, Type, ValueId, Variance},
    graph::Reduction,
    layout::{Digit, Layout, REGISTER, WAVE},
    select::Words,
    tile::{OpId, ReductionParts, SCALAR},
};

/// A reduction that has begun.
pub(super) struct Reducing {
    op: OpId,
    reduction: Reduction,
    axis: usize,
    parts: ReductionParts,
    formula: Formula,
    /// The result so far for each of the thread's lines.
    partial: Vec<ExprId>,
    /// Those of another lane, which are on their way.
    exchanged: Vec<ExprId>,
    /// The lanes of each wave agree already, so they exchange nothing.
    has_voted: bool,
}

impl Emitter<'_> {
    pub(super) fn begin_reduction(
        &mut self,
        op: OpId,
        reduction: Reduction,
        axis: usize,
    ) -> Reducing {
        let (parts, formula) = (
            ReductionParts::new(self.kernel, op, axis),
            self.formula(&self.kernel[op].operands[0]),
        );
        let (partial, exchanged) = (Vec::new(), Vec::new());
        Reducing { op, reduction, axis, parts, formula, partial, exchanged, has_voted: false }
    }

    /// The parts must come in order.
    pub(super) fn reduce(&mut self, state: &mut Reducing, part: u32) -> Result<()> {
        let Some(round) = part.checked_sub(state.parts.chunks) else {
            let digits = state.parts.layout.registers().iter();
            let along = digits.filter(|digit| digit.axis == state.axis);
            let length: u32 = along.map(|digit| digit.size).product();
            let indices = state.parts.chunk(part);
            let elements: Words =
                indices.clone().map(|at| self.element_to_reduce(state, at)).collect();
            // Neither a mask nor the result of a slow function can be read by the next instruction.
            self.code.prepare_masks(&elements);
            for &element in &elements {
                if matches!(self.code.exprs.get(element), Expr::Apply(op, _) if op.is_transcendental())
                {
                    self.code.value(element);
                }
            }
            for (index, element) in indices.zip(elements) {
                self.fold(state.reduction, &mut state.partial, element, index % length, length);
            }
            return Ok(());
        };
        // Left open, a last maximum can take in a third operand for its reader.
        let stays_open =
            self.is_paced && state.reduction == Reduction::Max && part + 1 == state.parts.count();
        for (own, other) in state.partial.iter_mut().zip(state.exchanged.drain(..)) {
            let both = self.code.exprs.binary(state.reduction.op(), *own, other);
            *own = if stays_open { both } else { self.code.settle(both) };
        }
        let Some(&bit) = state.parts.rounds.get(round as usize) else {
            return self.finish_reduction(state);
        };
        if round == 0 && self.can_vote(state) {
            (state.partial[0], state.has_voted) = (self.vote(state.partial[0]), true);
        }
        for &own in state.partial.iter().filter(|_| !state.has_voted) {
            let other = self.code.exprs.unary(Op::Machine(MachineOp::Shuffle(bit)), own);
            state.exchanged.push(self.code.settle(other));
        }
        Ok(())
    }

    /// Whether it asks if any of one line of zeros and ones is set.
    fn can_vote(&self, Reducing { reduction, axis, parts, partial, .. }: &Reducing) -> bool {
        let is_flag = |&own: &ExprId| {
            self.code.exprs.ty(own) == Type::I32 && self.code.exprs.facts(own).fits_unsigned(1)
        };
        matches!(reduction, Reduction::Max | Reduction::Maximum)
            && parts.layout.cover()[1 - axis] == 1
            && partial.iter().all(is_flag)
    }

    /// One if `flag` is not zero in some lane, and otherwise zero.
    fn vote(&mut self, flag: ExprId) -> ExprId {
        let is_set = self.code.exprs.with_int(Op::Ne, flag, 0);
        let (mask, mut lanes) = (self.code.mask(is_set), self.code.exprs.int(0));
        for dword in 0..mask.count() {
            let some =
                self.code.leaf(mask.part(dword, 1), Facts::new(Type::I32, Variance::Uniform));
            lanes = self.code.exprs.binary(Op::Or, some, lanes);
        }
        let any = self.code.exprs.with_int(Op::Ne, lanes, 0);
        self.code.exprs.convert(any, Type::I32)
    }

    /// An element of the operand, or in the overhang one that changes nothing.
    fn element_to_reduce(
        &mut self,
        Reducing { op, reduction, axis, parts, formula, .. }: &Reducing,
        index: u32,
    ) -> ExprId {
        let (offset, length) =
            (parts.layout.offset(index), self.kernel[*op].operands[0].shape[*axis]);
        let (element, exprs) = (self.element(formula, offset, &[]), &mut self.code.exprs);
        if parts.layout.cover()[*axis] == length {
            return element;
        }
        let coordinate = exprs.with_int(Op::Add, formula.origin[*axis], offset[*axis]);
        let (is_inside, neutral) = (
            exprs.with_int(Op::Lt, coordinate, length),
            neutral(exprs, *reduction, exprs.ty(element)),
        );
        exprs.select(is_inside, element, neutral)
    }

    /// Takes in the element at `position` of a line of `length`.
    fn fold(
        &mut self,
        reduction: Reduction,
        partial: &mut Vec<ExprId>,
        element: ExprId,
        position: u32,
        length: u32,
    ) {
        let so_far = (position > 0).then(|| partial.pop()).flatten();
        let sum = so_far
            .map_or(element, |so_far| self.code.exprs.binary(reduction.op(), so_far, element));
        // Two at a time, for the instructions that take three operands.
        let is_due = position + 1 == length || position > 0 && position.is_multiple_of(2);
        partial.push(if is_due { self.code.settle(sum) } else { sum });
    }

    fn finish_reduction(&mut self, state: &mut Reducing) -> Result<()> {
        let (axis, layout, result) =
            (state.axis, &state.parts.layout, self.kernel[state.op].result());
        let (kept, mut partial) = (layout.reduced(axis), std::mem::take(&mut state.partial));

        // Each wave's results become a line of a small tile, of which every thread then reads all.
        let (mut waves, mut digits) = (1, layout.waves().to_vec());
        for digit in digits.iter_mut().filter(|digit| digit.moves_along(axis)) {
            (digit.stride, waves) = (waves, waves * digit.size);
        }
        if waves > 1 {
            let gathered = kept.with(
                REGISTER,
                [Digit::new(waves, axis, 1)].into_iter().chain(kept.registers().iter().copied()),
            );
            let all = self.converted(
                Tile::new(kept.with(WAVE, digits), std::mem::take(&mut partial)).into(),
                &gathered,
            )?;
            for index in 0..gathered.len() {
                self.fold(
                    state.reduction,
                    &mut partial,
                    all.at(gathered.offset(index)),
                    index % waves,
                    waves,
                );
            }
        }
        let tile = Tile::new(kept, partial);
        if self.kernel[result].shape == SCALAR {
            // Threads in the layout's overhang do not hold the one element yet.
            let everywhere =
                self.converted(tile.into(), &Layout::uniform(self.kernel.threads()))?;
            self.bind_uniform(result, everywhere.elements[0]);
        } else {
            self.bind(result, tile);
        }
        Ok(())
    }

    /// Makes the scalar `value` stand for an element that all threads have alike.
    pub(super) fn bind_uniform(&mut self, value: ValueId, element: ExprId) {
        let register = self.code.vector(element);
        let scalar = self.code.leaf(register, Facts::new(self.kernel[value].ty, Variance::Uniform));
        self.bind_scalar(value, scalar);
    }
}

/// The value that leaves a reduction as it is.
pub(super) fn neutral(exprs: &mut Arena, reduction: Reduction, ty: Type) -> ExprId {
    match reduction {
        Reduction::Sum => exprs.zero(ty),
        Reduction::Maximum => exprs.float(ty, f64::NEG_INFINITY),
        Reduction::Minimum => exprs.float(ty, f64::INFINITY),
        _ if ty.is_float() => exprs.float(ty, f64::NAN),
        Reduction::Max => exprs.int(i32::MIN),
        Reduction::Min => exprs.int(i32::MAX),
    }
}
