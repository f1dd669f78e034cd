//! Spreads the arithmetic that one product waits for among the matrix instructions of the product
//! before it, where the vector unit would otherwise be idle.

use std::rc::Rc;

use isa::VirtualRegister;
use petgraph::graph::NodeIndex;

use super::{
    Lowering,
    tile::{Formula, element_register},
};
use crate::{
    Result,
    graph::{Node, Term},
    passes::{Factor, Product, Thrift},
};

/// What can be done early for a product, and how much of it has been.
pub(super) struct Preparation<'p> {
    product: &'p Product,
    /// Its sums' initial values, their registers, and how many are written.
    sums: Option<(Formula, Rc<[VirtualRegister]>, u32)>,
    /// Each operand that is computed, and its fragments so far.
    factors: Vec<(&'p Factor, Formula, Vec<VirtualRegister>)>,
}

impl<'p> Lowering<'p> {
    /// The work of the product after `node` that depends on nothing from `node` on.
    pub(super) fn preparation(&mut self, node: NodeIndex) -> Result<Option<Preparation<'p>>> {
        let (plan, graph) = (self.plan, self.plan.graph);
        let later = plan.uses.region(plan.uses.region_of(node)).filter(|&(other, _)| other > node);
        let next =
            later.take_while(|(_, other)| other.is_pure()).find_map(|(next, other)| match other {
                Node::Multiply { accumulator, .. } => Some((next, *accumulator)),
                _ => None,
            });
        let Some((next, accumulator)) = next else { return Ok(None) };
        let is_early = |term: Term| {
            plan.uses.plain(term).is_none()
                && graph.exprs.values(term.expr).all(|value| graph.value(value).node < node)
        };
        let product = &plan.products[&next];
        let mut preparation = Preparation { product, sums: None, factors: Vec::new() };

        // The sums may replace a tile that they are computed from, so nothing else may read that.
        let mut whole = graph
            .exprs
            .values(accumulator.expr)
            .filter(|&value| graph.value(value).shape == accumulator.shape)
            .peekable();
        if is_early(accumulator)
            && whole.peek().is_some()
            && whole.all(|value| plan.uses.users(value).all(|user| user == next))
        {
            let formula = self.formula(accumulator, &product.accumulator)?;
            preparation.sums =
                Some((formula, self.destination(next, accumulator, &product.accumulator), 0));
        }
        for factor in product.factors.iter().filter(|_| plan.thrift == Thrift::Generous) {
            if is_early(factor.term)
                && !self.operands.iter().any(|(known, _)| known.is_like(factor))
            {
                preparation.factors.push((
                    factor,
                    self.formula(factor.term, &factor.layout)?,
                    Vec::new(),
                ));
            }
        }
        Ok(Some(preparation))
    }

    /// Does the share of the work that is due after `done` of `total` matrix instructions.
    pub(super) fn prepare(&mut self, preparation: &mut Preparation<'p>, done: u32, total: u32) {
        let layout = &preparation.product.accumulator;
        if let Some((formula, sums, written)) = &mut preparation.sums {
            while *written < layout.len() * done / total {
                let element = self.element(formula, layout.offset(*written), &[]);
                self.code.write(element, element_register(sums, layout, *written));
                *written += 1;
            }
        }
        for (factor, formula, fragments) in &mut preparation.factors {
            let due = (factor.layout.len() / factor.fragment * done).div_ceil(total);
            for fragment in fragments.len() as u32..due {
                fragments.push(self.computed_fragment(factor, formula, fragment));
            }
        }
    }

    /// Leaves the results where the next product looks for them.
    pub(super) fn hand_over(&mut self, Preparation { sums, factors, .. }: Preparation<'p>) {
        self.prepared_sums = sums.map(|(_, sums, _)| sums);
        self.operands.extend(factors.into_iter().map(|(factor, _, fragments)| (factor, fragments)));
    }
}
