//! The passes that decide how a graph runs. They leave it as it is, and fill a [`Plan`] beside it.
//!
//! | Pass | Decides |
//! |---|---|
//! | [`uses`] | Which nodes are dead, and whose registers can be reused |
//! | [`products`] | Each product's instruction, wave grid and operand layouts |
//! | [`staging`], [`streams`] | Which loads go through LDS, by which route, and in how many buffers |
//! | [`layouts`] | The layout of every other tile |
//! | [`fences`] | Where the waves must meet to keep their accesses in program order |
//! | [`timetable`] | When a pipelined loop fetches, writes, reads and waits |

mod fences;
mod layouts;
mod order;
mod print;
mod products;
mod staging;
mod streams;
mod timetable;
mod uses;

use fences::Fences;
use gpu_arch::{Processor, RegisterFile, Target};
use indexmap::IndexMap;
use layouts::Layouts;
use petgraph::graph::NodeIndex;
pub(crate) use products::{Factor, Product};
pub(crate) use staging::{FactorId, Staging};
pub(crate) use streams::{Pipeline, Stream};
pub(crate) use timetable::{Entry, Event, Home, Phase, Timetable};
use uses::Uses;

use crate::{
    Error, Mapping, Resource, Result,
    expr::ValueId,
    graph::{Graph, Node},
};

const MAX_WAVES: u32 = 16;
const MAX_STAGES: u32 = 8;
/// The most matrix instructions of one product in each wave.
const MAX_SLOTS: u32 = 4096;
/// VGPRs left for LDS addresses, the thread's id and passing values.
const RESERVE: u32 = 16;

/// Whether to spend registers on hiding latency, or to save them because they ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thrift {
    Generous,
    Frugal,
}

/// How a [`Graph`] is to run on a target.
///
/// It prints, for people and in a format that may change, as each product's instruction and
/// layouts, each operand's way through LDS, and each pipelined loop's timetable.
pub struct Plan<'g> {
    pub(crate) graph: &'g Graph,
    pub(crate) target: Target,
    pub(crate) mapping: Mapping,
    pub(crate) thrift: Thrift,
    pub(crate) uses: Uses<'g>,
    pub(crate) products: IndexMap<NodeIndex, Product>,
    pub(crate) stagings: IndexMap<ValueId, Staging>,
    pub(crate) pipelines: IndexMap<NodeIndex, Pipeline>,
    pub(crate) layouts: Layouts,
    pub(crate) fences: Fences,
    pub(crate) accumulator_file: RegisterFile,
}

impl<'g> Plan<'g> {
    pub(crate) fn new(
        graph: &'g Graph,
        target: Target,
        mapping: Mapping,
        thrift: Thrift,
    ) -> Result<Self> {
        if !(1..=MAX_WAVES).contains(&mapping.waves)
            || mapping.stages.is_some_and(|stages| !(1..=MAX_STAGES).contains(&stages))
        {
            return Err(Error::unsupported(format!(
                "use 1 to {MAX_WAVES} waves, and 1 to {MAX_STAGES} stages"
            )));
        }
        let mut plan = Self {
            graph,
            target,
            mapping,
            thrift,
            uses: Uses::new(graph),
            products: IndexMap::new(),
            stagings: IndexMap::new(),
            pipelines: IndexMap::new(),
            layouts: Layouts::default(),
            fences: Fences::default(),
            accumulator_file: RegisterFile::Vector,
        };
        plan.plan_products()?;
        (0..graph.regions.len()).try_for_each(|region| plan.stage_region(region))?;
        plan.layouts = layouts::assign(&plan);
        plan.fences = plan.place_fences();
        plan.share_registers()?;
        Ok(plan)
    }

    /// The mapping with its open choices filled in, which gives the same plan. A choice stays open if
    /// the graph has no use for it, or makes it differently in different places.
    pub fn resolved(&self) -> Mapping {
        fn agreed<T: PartialEq>(mut choices: impl Iterator<Item = T>) -> Option<T> {
            let first = choices.next()?;
            choices.all(|other| other == first).then_some(first)
        }
        let (products, pipelines) = (self.products.values(), self.pipelines.values());
        let instructions = products.clone().map(|product| product.instruction);
        let is_direct = |pipeline: &Pipeline| {
            pipeline.streams.iter().any(|stream| self.stagings[&stream.value].is_direct)
        };
        self.mapping
            .with_wave_grid(agreed(products.map(|product| product.wave_grid)))
            .with_instruction(agreed(instructions.map(|used| [used.m, used.n, used.k])))
            .with_stages(agreed(pipelines.clone().map(Pipeline::stages)))
            .with_direct_to_lds(agreed(pipelines.map(is_direct)))
    }

    pub(crate) fn is_staged(&self, value: ValueId) -> bool {
        self.stagings.contains_key(&value)
    }

    /// The load that `factor` is, if that goes through LDS.
    pub(crate) fn staged(&self, factor: &Factor) -> Option<(ValueId, &Staging)> {
        let value = self.uses.plain(factor.term)?;
        Some((value, self.stagings.get(&value)?))
    }

    fn plan_products(&mut self) -> Result<()> {
        let (graph, uses, mapping) = (self.graph, &self.uses, &self.mapping);
        let planner =
            products::Planner { graph, uses, processor: self.target.processor(), mapping };
        for (index, node) in uses.nodes() {
            if let Node::Multiply { operands, scales, result, .. } = *node {
                let product = planner.plan(operands, scales, result)?;
                let slots = product.len();
                if slots > MAX_SLOTS {
                    let message = format!(
                        "a product takes {slots} matrix instructions in each wave; at most {MAX_SLOTS} can be"
                    );
                    return Err(Error::limit(Resource::KernelSize, message));
                }
                self.products.insert(index, product);
            }
        }
        Ok(())
    }

    /// Chooses the accumulators' file, and times each pipeline within the VGPRs that remain.
    fn share_registers(&mut self) -> Result<()> {
        let limits = self.target.limits();
        let budget = limits.vector_budget(self.mapping.waves);
        let vgprs = budget.min(limits.vgprs);
        let demands: Vec<_> =
            (0..self.graph.regions.len()).map(|region| self.demand(region)).collect();
        let is_tight =
            demands.iter().any(|(accumulators, rest)| accumulators + rest * 3 / 2 > vgprs);
        let has_agprs_to_spare =
            limits.agprs > 0 && budget > vgprs && (is_tight || self.thrift == Thrift::Frugal);
        let in_agprs = self.target.processor() == Processor::Gfx908 || has_agprs_to_spare;
        let room = if in_agprs { budget.min(limits.agprs) } else { vgprs };
        if in_agprs {
            self.accumulator_file = RegisterFile::Accumulator;
        }
        if let Some(needed) =
            self.products.values().map(Product::accumulator_registers).find(|&needed| needed > room)
        {
            let file = self.accumulator_file;
            let message =
                format!("a product's sums need {needed} {file}s in each wave, which has {room}");
            return Err(Error::limit(Resource::Registers(file), message));
        }
        for position in 0..self.pipelines.len() {
            let Some((node, pipeline)) = self.pipelines.get_index(position) else { continue };
            let Some(body) = self.graph.nodes[*node].body() else { continue };
            let (accumulators, rest) = demands[body.region];
            let shared = if limits.unified_vector_file {
                budget.saturating_sub(accumulators)
            } else {
                budget
            };
            let spare = if self.thrift == Thrift::Frugal {
                0
            } else {
                shared.min(vgprs).saturating_sub(rest)
            };
            self.pipelines[position].timetable = self.timetable(pipeline, body.region, spare);
        }
        Ok(())
    }

    /// The vector registers that the products of `region` need at least: their sums, and the rest.
    fn demand(&self, region: usize) -> (u32, u32) {
        let (mut accumulators, mut rest) = (0, RESERVE);
        for product in self.uses.region(region).filter_map(|(node, _)| self.products.get(&node)) {
            accumulators += product.accumulator_registers();
            for factor in &product.factors {
                let steps = if self.staged(factor).is_some() { 1 } else { product.steps };
                rest += factor.fragment_registers() * product.repeats[factor.side] * steps;
            }
        }
        if let Some(pipeline) =
            self.graph.regions[region].parent.and_then(|(node, _)| self.pipelines.get(&node))
        {
            rest += self.carried_beside_sums(region);
            for staging in pipeline.streams.iter().map(|stream| &self.stagings[&stream.value]) {
                rest += staging.loads()
                    + if staging.is_direct {
                        0
                    } else {
                        staging.registers() * pipeline.register_sets
                    };
            }
        }
        (accumulators, rest)
    }

    /// The registers of the tiles that `region` carries, but for those that end as a product's sums.
    fn carried_beside_sums(&self, region: usize) -> u32 {
        let graph = self.graph;
        let body = graph.regions[region].parent.and_then(|(node, _)| graph.nodes[node].body());
        let next = self.uses.region(region).last().map(|(_, last)| last.terms());
        let is_sums = |term| {
            self.uses
                .plain(term)
                .is_some_and(|value| self.products.contains_key(&graph.value(value).node))
        };
        let pairs = body.iter().flat_map(|body| &body.carried).zip(next.into_iter().flatten());
        let others = pairs.filter(|&(_, next)| !is_sums(next) && next.shape != [1, 1]);
        others.map(|(&value, _)| self.layouts.of_value(value).len()).sum()
    }
}
