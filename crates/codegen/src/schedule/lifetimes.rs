//! How long each value keeps its registers, and how many are in use at each point of the source.

use gpu_arch::RegisterFile;
use isa::{ControlFlowGraph, Program};

use super::{
    Value,
    liveness::{Exposure, LiveIn},
    source::{Kind, NodeId, Source},
};
use crate::{Error, Resource, Result};

/// Pressure is also kept as the maximum over runs of this many nodes, to span a window quickly.
const RUN: usize = 32;
/// Liveness takes a bit for each block and dword. This is far above real use.
const MAX_LIVENESS_BITS: usize = 1 << 27;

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
    loop_headers: Vec<NodeId>,
    /// The registers in use, by file and then by node.
    pressure: [Vec<u16>; 3],
    run_pressure: [Vec<u16>; 3],
    /// Each file's highest pressure, and where it is first reached.
    peaks: [(u32, NodeId); 3],
}

impl Lifetimes {
    pub(super) fn new(program: &Program, source: &Source, values: &[Value]) -> Result<Self> {
        check_labels(program, source)?;
        let graph = ControlFlowGraph::new(program);
        let exposure = Exposure::new(&graph, source, values)?;
        let blocks = graph.blocks().len();
        let dwords = exposure.crossing_dwords();
        if blocks.saturating_mul(dwords) > MAX_LIVENESS_BITS {
            let message = format!(
                "{blocks} blocks with {dwords} dwords of values that cross them; the product may be at \
                 most {MAX_LIVENESS_BITS}, so unroll less"
            );
            return Err(Error::limit(Resource::KernelSize, message));
        }
        let mut of = exposure.lifetimes.clone();
        let spans = loop_spans(&graph);
        let holds = hold_through_loops(&mut of, &spans, &exposure.live_in(&graph, source));

        let mut changes = vec![[0i32; 3]; source.nodes.len() + 1];
        for (value, lifetime) in values.iter().zip(&of).filter(|(_, lifetime)| lifetime.uses > 0) {
            let (file, count) = (value.register.file() as usize, value.register.count() as i32);
            changes[lifetime.first as usize][file] += count;
            changes[lifetime.last as usize + 1][file] -= count;
        }
        let mut peaks = [(0, 0); 3];
        let pressure = [0, 1, 2].map(|file| {
            let mut live = source.physical[file].len();
            let at_nodes = (0..).zip(&changes).map(|(node, change)| {
                live = live.wrapping_add_signed(change[file]);
                if live > peaks[file].0 {
                    peaks[file] = (live, node);
                }
                live.try_into().unwrap_or(u16::MAX)
            });
            at_nodes.collect::<Vec<_>>()
        });
        let run_pressure = pressure.each_ref().map(|all| all.chunks(RUN).map(highest).collect());
        let loop_headers = spans.iter().map(|span| span.first).collect();
        Ok(Self { of, holds, loop_headers, pressure, run_pressure, peaks })
    }

    /// The most registers of each file that source order needs at once.
    pub(super) fn peaks(&self) -> [u32; 3] {
        self.peaks.map(|(count, _)| count)
    }

    /// The values that are live where `file` is fullest.
    pub(super) fn live_at_peak(&self, file: RegisterFile) -> impl Iterator<Item = usize> {
        let node = self.peaks[file as usize].1;
        (0..self.of.len()).filter(move |&id| (self.of[id].first..=self.of[id].last).contains(&node))
    }

    /// The most registers of `file` that source order needs from `first` until just before `end`.
    pub(super) fn pressure(&self, file: usize, first: NodeId, end: NodeId) -> u32 {
        let (first, end, nodes) = (first as usize, end as usize, &self.pressure[file]);
        let runs = first.div_ceil(RUN)..end / RUN;
        if runs.is_empty() {
            return highest(&nodes[first..end]).into();
        }
        let edges =
            highest(&nodes[first..runs.start * RUN]).max(highest(&nodes[runs.end * RUN..end]));
        edges.max(highest(&self.run_pressure[file][runs])).into()
    }

    pub(super) fn is_loop_header(&self, node: NodeId) -> bool {
        self.loop_headers.binary_search(&node).is_ok()
    }

    /// The holds of a label or branch, each with the value that it keeps alive.
    pub(super) fn held_by(&self, node: NodeId) -> &[(NodeId, u32)] {
        let before = |end: NodeId| self.holds.partition_point(|&(holder, _)| holder < end);
        &self.holds[before(node)..before(node + 1)]
    }
}

fn highest(counts: &[u16]) -> u16 {
    counts.iter().copied().fold(0, u16::max)
}

fn check_labels(program: &Program, source: &Source) -> Result<()> {
    let fault = |label, what| {
        let name = program.labels.name(label).unwrap_or("of another context");
        Err(Error::internal(format!("label {name} is {what}")))
    };
    let positions = program.label_positions();
    let position = |label: isa::Label| positions.get(label.index()).copied().flatten();
    for index in (0..source.nodes.len()).filter(|&index| source.nodes[index].kind == Kind::Control)
    {
        let instruction = &program.instructions[index];
        if let Some(label) = instruction.defined_label().filter(|&l| position(l) != Some(index)) {
            return fault(label, "placed twice");
        }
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

/// Stretches lifetimes over each loop that they enter from before, or whose header needs them.
fn hold_through_loops(
    lifetimes: &mut [Lifetime],
    spans: &[Span],
    live_in: &LiveIn,
) -> Vec<(NodeId, u32)> {
    let stretch = |lifetime: &mut Lifetime, span: &Span| {
        lifetime.first = lifetime.first.min(span.first);
        lifetime.last = lifetime.last.max(span.last);
        lifetime.lasting = true;
    };
    let unstretched = lifetimes.to_vec();
    for span in spans {
        live_in.needed_by(span.header_block).for_each(|id| stretch(&mut lifetimes[id], span));
    }
    let mut holds = Vec::new();
    for ((id, lifetime), named) in (0..).zip(lifetimes).zip(unstretched) {
        // A value that is set before a loop may keep lanes that the loop masks off.
        for span in &spans[spans.partition_point(|span| span.first <= lifetime.first)..] {
            if span.first > lifetime.last {
                break;
            }
            stretch(lifetime, span);
        }
        for (end, named_end) in [(lifetime.first, named.first), (lifetime.last, named.last)] {
            if end != named_end {
                holds.push((end, id));
                lifetime.uses += 1;
            }
        }
    }
    holds.sort_unstable();
    holds
}
