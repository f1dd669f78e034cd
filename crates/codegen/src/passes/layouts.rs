//! Gives every tile a layout, spreading those that products fix so that little has to move.
//!
//! Any answer is right: lowering moves a tile through LDS wherever two layouts disagree.

use petgraph::graph::NodeIndex;

use super::Plan;
use crate::{
    expr::ValueId,
    graph::{Node, Shape, Term},
    layout::{Layout, Spread},
};

/// The layout of each value, and of the operand of each store, reduction and transposition.
#[derive(Default)]
pub(crate) struct Layouts {
    /// Values first, then nodes.
    layouts: Vec<Option<Layout>>,
    values: usize,
}

impl Layouts {
    pub(crate) fn of_value(&self, value: ValueId) -> &Layout {
        self.layouts[value.index()].as_ref().expect("every value in registers has a layout")
    }

    pub(crate) fn of_operand(&self, node: NodeIndex) -> &Layout {
        self.layouts[self.values + node.index()].as_ref().expect("every tile operand has a layout")
    }
}

/// How the layout of one tile suggests that of another.
#[derive(Clone, Copy)]
enum Link {
    Same,
    Transposed,
    /// From a tile of the first shape to the row or column that has the second.
    Narrowed(Shape, Shape),
}

/// A tile that chooses a layout for itself if nothing suggests one.
struct Seed {
    tile: usize,
    shape: Shape,
    /// For a load or store: its contiguous axis and its element's bits.
    memory: Option<(usize, u32)>,
}

struct Inference<'a> {
    plan: &'a Plan<'a>,
    layouts: Vec<Option<Layout>>,
    links: Vec<Vec<(usize, Link)>>,
    seeds: Vec<Seed>,
}

pub(super) fn assign(plan: &Plan<'_>) -> Layouts {
    let graph = plan.graph;
    let (values, tiles) = (graph.values.len(), graph.values.len() + graph.nodes.node_count());
    let mut inference = Inference {
        plan,
        layouts: vec![None; tiles],
        links: vec![Vec::new(); tiles],
        seeds: Vec::new(),
    };
    plan.uses
        .nodes()
        .for_each(|(index, node)| inference.describe(index, node, values + index.index()));

    let fixed = (0..inference.layouts.len()).filter(|&tile| inference.layouts[tile].is_some());
    inference.spread(fixed.collect());
    let mut seeds = std::mem::take(&mut inference.seeds);
    // Large tiles lead, and among those the narrowest in memory, whose vectors are the longest.
    seeds.sort_by_key(|seed| {
        (u32::MAX - seed.shape[0] * seed.shape[1], seed.memory.map_or(u32::MAX, |memory| memory.1))
    });
    for Seed { tile, shape, memory } in seeds {
        if inference.layouts[tile].is_none() {
            let (contiguous, bits) = memory.unwrap_or((usize::from(shape[1] > 1), 32));
            let (wave_size, waves) = (plan.target.limits().wave_size, plan.mapping.waves);
            let spread = Spread::new(shape, contiguous, bits, wave_size, waves).best().copy();
            let layout = if shape == [1, 1] { Layout::uniform(wave_size, waves) } else { spread };
            inference.layouts[tile] = Some(layout);
            inference.spread(vec![tile]);
        }
    }
    Layouts { layouts: inference.layouts, values }
}

impl Inference<'_> {
    /// Records what `node` says about layouts. Its own tile operand is `operand`.
    fn describe(&mut self, index: NodeIndex, node: &Node, operand: usize) {
        let plan = self.plan;
        match node {
            Node::Load { access, result, .. } if !plan.is_staged(*result) => {
                self.seed(
                    result.index(),
                    access.shape,
                    Some((access.contiguous, access.ty.bits())),
                );
            }
            Node::Store { access, value } => {
                self.seed(operand, value.shape, Some((access.contiguous, access.ty.bits())));
                self.read(operand, *value);
            }
            Node::Multiply { accumulator, result, .. } => {
                let product = &plan.products[&index];
                self.layouts[result.index()] = Some(product.accumulator.clone());
                self.read(result.index(), *accumulator);
                for factor in product.factors.iter().filter(|factor| plan.staged(factor).is_none())
                {
                    self.layouts.push(Some(factor.layout.clone()));
                    self.links.push(Vec::new());
                    self.read(self.layouts.len() - 1, factor.term);
                }
            }
            Node::Reduce { value, result, .. } => {
                self.seed(operand, value.shape, None);
                self.read(operand, *value);
                self.links[operand].push((
                    result.index(),
                    Link::Narrowed(value.shape, plan.graph.value(*result).shape),
                ));
            }
            Node::Transpose { value, result } => {
                self.seed(operand, value.shape, None);
                self.read(operand, *value);
                self.join(operand, result.index(), Link::Transposed);
            }
            Node::Loop { body, .. } | Node::Branch { body, .. } => {
                let yielded = plan.uses.region(body.region).last().map(|(_, last)| last.terms());
                for (slot, next) in yielded.into_iter().flatten().enumerate() {
                    let carried = body.carried[slot].index();
                    self.seed(carried, next.shape, None);
                    self.read(carried, next);
                    self.read(carried, body.initial[slot]);
                    self.join(carried, body.results[slot].index(), Link::Same);
                }
            }
            _ => {}
        }
    }

    fn seed(&mut self, tile: usize, shape: Shape, memory: Option<(usize, u32)>) {
        self.seeds.push(Seed { tile, shape, memory });
    }

    fn join(&mut self, first: usize, second: usize, link: Link) {
        self.links[first].push((second, link));
        self.links[second].push((first, link));
    }

    /// `term` is evaluated in the layout of `tile`.
    fn read(&mut self, tile: usize, term: Term) {
        let graph = self.plan.graph;
        for value in graph.exprs.values(term.expr) {
            let info = graph.value(value);
            let is_reduced = matches!(graph.nodes[info.node], Node::Reduce { .. });
            match info.shape {
                [1, 1] => {}
                shape if shape == term.shape && is_reduced => {
                    self.links[value.index()].push((tile, Link::Same))
                }
                shape if shape == term.shape => self.join(tile, value.index(), Link::Same),
                _ if is_reduced => {}
                shape => self.links[tile].push((value.index(), Link::Narrowed(term.shape, shape))),
            }
        }
    }

    /// Breadth first, so that each tile follows the nearest one that is fixed.
    fn spread(&mut self, mut reached: Vec<usize>) {
        let mut next = 0;
        while let Some(&from) = reached.get(next) {
            next += 1;
            for &(to, link) in &self.links[from] {
                if let (Some(layout), None) = (&self.layouts[from], &self.layouts[to]) {
                    self.layouts[to] = Some(match link {
                        Link::Same => layout.clone(),
                        Link::Transposed => layout.transposed(),
                        Link::Narrowed(full, shape) => layout.narrowed(full, shape),
                    });
                    reached.push(to);
                }
            }
        }
    }
}
