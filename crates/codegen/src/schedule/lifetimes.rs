//! How long each value keeps its registers, and how many are in use at each point of the source.

use std::{array, ops::Range};

use gpu_arch::RegisterFile;
use isa::{Block, ControlFlowGraph, Program};

use super::{
    Value,
    liveness::{Crossing, LiveIn},
    source::{Kind, Mentions, NodeId, Source},
};
use crate::{Error, Resource, Result};

/// Pressure is also kept as the maximum over runs of this many nodes, to span a window quickly.
const RUN: usize = 32;
/// Liveness takes a bit for each block and dword. This is far above real use.
const MAX_LIVENESS_BITS: usize = 1 << 27;

/// The registers in use of each file. A fourth, unused count makes it one vector for the host.
type Pressure = [i32; 4];

/// The nodes from the first to the last that need a value in its place.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetime {
    pub(super) first: NodeId,
    pub(super) last: NodeId,
    /// The references and holds that remain before it is free.
    pub(super) uses: u32,
    /// It lives throughout some loop.
    pub(super) lasting: bool,
}

/// A loop in the layout: from a label to a branch back to it.
#[derive(Clone, Copy)]
struct Span {
    first: NodeId,
    last: NodeId,
    header_block: usize,
}

pub(super) struct Lifetimes {
    /// By value.
    pub(super) of: Vec<Lifetime>,
    /// Labels and branches that keep a value alive without naming it, in order of node.
    holds: Vec<(NodeId, u32)>,
    loops: Vec<Span>,
    /// The registers in use at each node.
    pressure: Vec<Pressure>,
    run_pressure: Vec<Pressure>,
    peaks: Pressure,
}

impl Lifetimes {
    #[inline(never)]
    pub(super) fn new(program: &Program, source: &Source, values: &[Value]) -> Result<Self> {
        check_labels(program, source)?;
        let graph = ControlFlowGraph::new(program);
        let spans = loop_spans(&graph);
        let crossing = Crossing::new(&looped_blocks(&graph, &spans), source, values);
        let entering: Vec<_> =
            (0..values.len()).filter(|&id| enters_a_loop(&source.mentions[id], &spans)).collect();
        let entering_dwords: usize =
            entering.iter().map(|&id| values[id].register.count() as usize).sum();
        let (blocks, dwords) = (graph.blocks().len(), crossing.dwords() + entering_dwords);
        if blocks.saturating_mul(dwords) > MAX_LIVENESS_BITS {
            let message = format!(
                "{blocks} blocks with {dwords} dwords of values that cross them; the product may be at \
                 most {MAX_LIVENESS_BITS}, so unroll less"
            );
            return Err(Error::limit(Resource::KernelSize, message));
        }
        let named = |&Mentions { first, last, count, .. }| Lifetime {
            first,
            last,
            uses: count,
            lasting: false,
        };
        let mut of: Vec<_> = source.mentions.iter().map(named).collect();
        let holds = hold_through_loops(
            &mut of,
            entering,
            source,
            &spans,
            &crossing.live_in(&graph, source),
        );

        // Each entry is first the change in pressure at its node, and then the sum of those so far.
        let mut pressure = vec![Pressure::default(); source.nodes.len() + 1];
        for (value, lifetime) in values.iter().zip(&of).filter(|(_, lifetime)| lifetime.uses > 0) {
            let (file, count) = (value.register.file() as usize, value.register.count() as i32);
            pressure[lifetime.first as usize][file] += count;
            pressure[lifetime.last as usize + 1][file] -= count;
        }
        let mut live: Pressure =
            array::from_fn(|file| source.physical.get(file).map_or(0, |set| set.len() as i32));
        for at_node in &mut pressure {
            live = array::from_fn(|file| live[file] + at_node[file]);
            *at_node = live;
        }
        let run_pressure: Vec<_> = pressure.chunks(RUN).map(highest).collect();
        let peaks = highest(&run_pressure);
        Ok(Self { of, holds, loops: spans, pressure, run_pressure, peaks })
    }

    /// The most registers of each file that source order needs at once.
    pub(super) fn peaks(&self) -> [u32; 3] {
        array::from_fn(|file| self.peaks[file] as u32)
    }

    /// The values that are live where `file` is fullest.
    pub(super) fn live_at_peak(&self, file: RegisterFile) -> impl Iterator<Item = usize> {
        let is_peak = |at_node: &Pressure| at_node[file as usize] == self.peaks[file as usize];
        let node = self.pressure.iter().position(is_peak).unwrap_or(0) as NodeId;
        (0..self.of.len()).filter(move |&id| (self.of[id].first..=self.of[id].last).contains(&node))
    }

    /// The most registers of `file` that source order needs from `first` until just before `end`.
    pub(super) fn pressure(&self, file: usize, first: NodeId, end: NodeId) -> u32 {
        let (first, end) = (first as usize, end as usize);
        let most = |counts: &[Pressure]| highest(counts)[file] as u32;
        let runs = first.div_ceil(RUN)..end / RUN;
        if runs.is_empty() {
            return most(&self.pressure[first..end]);
        }
        let edges = most(&self.pressure[first..runs.start * RUN])
            .max(most(&self.pressure[runs.end * RUN..end]));
        edges.max(most(&self.run_pressure[runs]))
    }

    /// If `node` is a loop's label, the rest of that loop.
    pub(super) fn loop_after(&self, node: NodeId) -> Option<Range<NodeId>> {
        let found = self.loops.binary_search_by_key(&node, |span| span.first).ok()?;
        Some(node + 1..self.loops[found].last + 1)
    }

    /// The holds of a label or branch, each with the value that it keeps alive.
    pub(super) fn held_by(&self, node: NodeId) -> &[(NodeId, u32)] {
        let before = |end: NodeId| self.holds.partition_point(|&(holder, _)| holder < end);
        &self.holds[before(node)..before(node + 1)]
    }
}

fn highest(counts: &[Pressure]) -> Pressure {
    counts.iter().fold([0; _], |most, at| array::from_fn(|file| most[file].max(at[file])))
}

fn check_labels(program: &Program, source: &Source) -> Result<()> {
    let fault = |label, what| {
        let name = program.labels.name(label).unwrap_or("of another context");
        Err(Error::internal(format!("label {name} is {what}")))
    };
    let controls =
        (0..source.nodes.len()).filter(|&index| source.nodes[index].kind == Kind::Control);
    let controls: Vec<_> = controls.map(|index| (index, &program.instructions[index])).collect();
    let mut positions = vec![None; program.labels.len()];
    for &(index, instruction) in &controls {
        if let Some(label) = instruction.defined_label()
            && positions.get_mut(label.index()).is_none_or(|known| known.replace(index).is_some())
        {
            return fault(label, "placed twice");
        }
    }
    let position = |label: isa::Label| positions.get(label.index()).copied().flatten();
    for (index, instruction) in controls {
        let Some(label) = instruction.branch_target() else { continue };
        let Some(target) = position(label) else {
            return fault(label, "a branch's target, but never placed");
        };
        let (from, to) = (source.nodes[index], source.nodes[target]);
        if (from.enclosed || to.enclosed) && from.section != to.section {
            return fault(label, "reached across the edge of a Branch lock");
        }
    }
    Ok(())
}

/// In order of their first nodes.
fn loop_spans(graph: &ControlFlowGraph) -> Vec<Span> {
    let blocks = graph.blocks();
    let back_edges = blocks.iter().enumerate().flat_map(|(from, block)| {
        block.successors().iter().filter(move |&&to| to <= from).map(move |&to| (block, to))
    });
    let mut spans: Vec<_> = back_edges
        .map(|(latch, header_block)| Span {
            first: blocks[header_block].instructions.start as NodeId,
            last: latch.instructions.end as NodeId - 1,
            header_block,
        })
        .collect();
    spans.sort_by_key(|span| span.first);
    spans
}

/// The nodes of each block that lies in one of `spans`.
fn looped_blocks(graph: &ControlFlowGraph, spans: &[Span]) -> Vec<Range<NodeId>> {
    let (mut spans, mut looped_until) = (spans.iter().peekable(), 0);
    let nodes =
        |block: &Block| block.instructions.start as NodeId..block.instructions.end as NodeId;
    let is_looped = |block: &Range<NodeId>| {
        while let Some(span) = spans.next_if(|span| span.first <= block.start) {
            looped_until = looped_until.max(span.last + 1);
        }
        block.start < looped_until
    };
    graph.blocks().iter().map(nodes).filter(is_looped).collect()
}

fn enters_a_loop(named: &Mentions, spans: &[Span]) -> bool {
    let next = spans.get(spans.partition_point(|span| span.first < named.first));
    next.is_some_and(|span| span.first <= named.last)
}

/// Stretches lifetimes over each loop that they enter from before, or whose header needs them.
/// `lasting` are the values of the first kind.
fn hold_through_loops(
    lifetimes: &mut [Lifetime],
    mut lasting: Vec<usize>,
    source: &Source,
    spans: &[Span],
    live_in: &LiveIn,
) -> Vec<(NodeId, u32)> {
    let stretch = |lifetime: &mut Lifetime, span: &Span| {
        lifetime.first = lifetime.first.min(span.first);
        lifetime.last = lifetime.last.max(span.last);
        lifetime.lasting = true;
    };
    for span in spans {
        for id in live_in.needed_by(span.header_block) {
            lasting.extend((!lifetimes[id].lasting).then_some(id));
            stretch(&mut lifetimes[id], span);
        }
    }
    lasting.sort_unstable();
    lasting.dedup();
    let mut holds = Vec::new();
    for id in lasting {
        let (lifetime, named) = (&mut lifetimes[id], &source.mentions[id]);
        // A value that is set before a loop may keep lanes that the loop masks off.
        for span in &spans[spans.partition_point(|span| span.first < lifetime.first)..] {
            if span.first > lifetime.last {
                break;
            }
            stretch(lifetime, span);
        }
        for (end, named_end) in [(lifetime.first, named.first), (lifetime.last, named.last)] {
            if end != named_end {
                holds.push((end, id as u32));
                lifetime.uses += 1;
            }
        }
    }
    holds.sort_unstable();
    holds
}
