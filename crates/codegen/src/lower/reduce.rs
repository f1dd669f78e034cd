//! Reductions: within each thread, then across lanes, then across waves.

use petgraph::graph::NodeIndex;

use super::{Lowering, tile::Tile};
use crate::{
    Result,
    expr::{Arena, ExprId, Facts, MachineOp, Op, Type, Variance},
    graph::{Reduction, Term},
    layout::{Digit, Layout},
};

impl Lowering<'_> {
    pub(super) fn reduce(
        &mut self,
        node: NodeIndex,
        reduction: Reduction,
        axis: usize,
        term: Term,
    ) -> Result<Tile> {
        let layout = self.plan.layouts.of_operand(node).along(axis);
        let (mut tile, kept) = (self.evaluate(term, &layout)?, layout.reduced(axis));
        if layout.cover()[axis] > term.shape[axis] {
            let origin = self.thread_origin(&layout)[axis];
            let exprs = &mut self.code.exprs;
            let neutral = neutral(exprs, reduction, exprs.ty(term.expr));
            for (element, index) in tile.elements.iter_mut().zip(0..) {
                let coordinate = exprs.with_int(Op::Add, origin, layout.offset(index)[axis]);
                let is_inside = exprs.with_int(Op::Lt, coordinate, term.shape[axis]);
                *element = exprs.select(is_inside, *element, neutral);
            }
        }
        let mut partial = self.within_threads(&tile, reduction, axis);

        let lane_bits = layout.lanes.iter().flat_map(|digit| digit.bits());
        for (bit, _) in
            lane_bits.enumerate().filter(|(_, digit)| digit.axis == axis && digit.stride > 0)
        {
            for element in &mut partial {
                let other =
                    self.code.exprs.unary(Op::Machine(MachineOp::Shuffle(1 << bit)), *element);
                let both = self.code.exprs.binary(reduction.op(), *element, other);
                *element = self.code.settle(both);
            }
        }

        // Each wave's results become a line of a small tile, of which every thread then reads all.
        let mut waves = 1;
        let mut by_wave = Layout { waves: layout.waves.clone(), ..kept.clone() };
        for digit in by_wave.waves.iter_mut().filter(|digit| digit.axis == axis && digit.stride > 0)
        {
            (digit.stride, waves) = (waves, waves * digit.size);
        }
        if waves > 1 {
            let registers = [Digit::new(waves, axis, 1)].into_iter().chain(kept.registers.clone());
            let gathered = Layout::new(registers, kept.lanes.clone(), kept.waves.clone());
            let all = self.laid_out(Tile::new(by_wave, partial).into(), &gathered)?;
            let in_order =
                (0..gathered.len()).map(|index| all.at(gathered.offset(index))).collect();
            partial = self.within_threads(&Tile::new(gathered, in_order), reduction, axis);
        }
        if term.shape[1 - axis] == 1 {
            partial[0] = self.made_uniform(partial[0], &kept)?;
        }
        Ok(Tile::new(kept, partial))
    }

    /// Reduces a tile whose registers are in order along `axis`.
    fn within_threads(&mut self, tile: &Tile, reduction: Reduction, axis: usize) -> Vec<ExprId> {
        let length = tile.layout.len() / tile.layout.reduced(axis).len();
        let line = |line: &[ExprId]| {
            // Two at a time, for the instructions that take three operands.
            line[1..].chunks(2).fold(line[0], |sum, pair| {
                let sum = pair.iter().fold(sum, |sum, &element| {
                    self.code.exprs.binary(reduction.op(), sum, element)
                });
                self.code.settle(sum)
            })
        };
        let sums: Vec<_> = tile.elements.chunks(length as usize).map(line).collect();
        sums.into_iter().map(|sum| self.code.settle(sum)).collect()
    }

    /// The one element of a 1 by 1 tile, which threads in the overhang of `layout` do not hold yet.
    fn made_uniform(&mut self, element: ExprId, layout: &Layout) -> Result<ExprId> {
        let tile = Tile::new(layout.clone(), vec![element]);
        let element = self.laid_out(tile.into(), &self.uniform_layout())?.elements[0];
        let register = self.code.vector(element);
        Ok(self.code.leaf(register, Facts::new(self.code.exprs.ty(element), Variance::Uniform)))
    }
}

/// The value that leaves a reduction as it is.
fn neutral(exprs: &mut Arena, reduction: Reduction, ty: Type) -> ExprId {
    match reduction {
        Reduction::Sum => exprs.zero(ty),
        Reduction::Maximum => exprs.float(ty, f64::NEG_INFINITY),
        Reduction::Minimum => exprs.float(ty, f64::INFINITY),
        _ if ty.is_float() => exprs.float(ty, f64::NAN),
        Reduction::Max => exprs.int(i32::MIN),
        Reduction::Min => exprs.int(i32::MAX),
    }
}
