//! How long each value keeps its registers, and how many are in use at each point of the source.

use std::ops::Range;

use gpu_arch::RegisterFile;
use isa::{ControlFlowGraph, Program};

use super::{
    Value,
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
        let crossing =
            (0..values.len()).filter(|&id| exposure.exposed[id] || exposure.several_blocks[id]);
        let dwords: usize = crossing.map(|id| exposure.dwords(id).len()).sum();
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
        let mut loop_headers: Vec<_> = spans.iter().map(|span| span.first).collect();
        loop_headers.sort_unstable();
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

fn loop_spans(graph: &ControlFlowGraph) -> Vec<Span> {
    let blocks = graph.blocks();
    let back_edges = blocks.iter().enumerate().flat_map(|(from, block)| {
        block.successors().iter().filter(move |&&to| to <= from).map(move |&to| (block, to))
    });
    back_edges
        .map(|(latch, header_block)| Span {
            first: blocks[header_block].instructions.start as NodeId,
            last: latch.instructions.end as NodeId - 1,
            header_block,
        })
        .collect()
}

/// Stretches lifetimes over each loop that they enter from before, or whose header needs them.
fn hold_through_loops(
    lifetimes: &mut [Lifetime],
    spans: &[Span],
    live_in: &LiveIn,
) -> Vec<(NodeId, u32)> {
    let mut holds = Vec::new();
    for (id, lifetime) in (0..).zip(lifetimes).filter(|(id, _)| live_in.crosses_blocks(*id)) {
        let named = *lifetime;
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for span in spans {
                // A value that is set before a loop may keep lanes that the loop masks off.
                let enters = lifetime.first < span.first && lifetime.last >= span.first;
                if enters || live_in.needs(span.header_block, id) {
                    changed |= span.first < lifetime.first || span.last > lifetime.last;
                    lifetime.first = lifetime.first.min(span.first);
                    lifetime.last = lifetime.last.max(span.last);
                    lifetime.lasting = true;
                }
            }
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

/// The first pass over the references: which values some block reads before it writes them.
struct Exposure<'a> {
    values: &'a [Value],
    lifetimes: Vec<Lifetime>,
    /// Where each value's dwords start in `written_in`.
    first_dword: Vec<u32>,
    /// By dword: one more than the last block that writes it, or zero.
    written_in: Vec<u32>,
    exposed: Vec<bool>,
    several_blocks: Vec<bool>,
}

/// Where each value's dwords start when all are numbered in turn, and then their total.
pub(super) fn number_dwords(sizes: impl Iterator<Item = u32>) -> Vec<u32> {
    let ends = sizes.scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

impl<'a> Exposure<'a> {
    fn new(graph: &ControlFlowGraph, source: &Source, values: &'a [Value]) -> Result<Self> {
        let first_dword = number_dwords(values.iter().map(|value| value.register.count()));
        let unused = |value: &Value| {
            let first = if value.fixed.is_some() { 0 } else { NodeId::MAX };
            Lifetime { first, last: 0, uses: 0, lasting: false }
        };
        let mut pass = Self {
            values,
            lifetimes: values.iter().map(unused).collect(),
            written_in: vec![0; first_dword[values.len()] as usize],
            first_dword,
            exposed: vec![false; values.len()],
            several_blocks: vec![false; values.len()],
        };
        for (stamp, block) in (1..).zip(graph.blocks()) {
            let start = block.instructions.start as NodeId;
            for node in start..block.instructions.end as NodeId {
                // Sources come last among the references, and are read first.
                for reference in source.references(node).iter().rev() {
                    let id = reference.register.id() as usize;
                    let lifetime = &mut pass.lifetimes[id];
                    lifetime.first = lifetime.first.min(node);
                    lifetime.last = node;
                    lifetime.uses += 1;
                    pass.several_blocks[id] |= lifetime.first < start;
                    let first = (pass.first_dword[id] + reference.register.offset()) as usize;
                    let dwords =
                        &mut pass.written_in[first..][..reference.register.count() as usize];
                    pass.exposed[id] |= reference.reads && dwords.iter().any(|&b| b != stamp);
                    if reference.writes {
                        dwords.fill(stamp);
                    }
                }
            }
        }
        let never_written = (0..values.len()).find(|&id| {
            pass.exposed[id]
                && values[id].fixed.is_none()
                && pass.dwords(id).iter().all(|&b| b == 0)
        });
        match never_written.map(|id| values[id].describe()) {
            Some(value) => Err(Error::internal(format!("{value} is read, but never written"))),
            None => Ok(pass),
        }
    }

    fn dwords(&self, id: usize) -> &[u32] {
        &self.written_in[self.first_dword[id] as usize..self.first_dword[id + 1] as usize]
    }

    /// Solves liveness for the dwords of exposed values. Those that nothing writes hold nothing.
    fn live_in(&self, graph: &ControlFlowGraph, source: &Source) -> LiveIn {
        let sizes = self.values.iter().zip(&self.exposed);
        let first_bit =
            number_dwords(sizes.map(|(v, &exposed)| v.register.count() * u32::from(exposed)));
        let words = (first_bit[self.values.len()] as usize).div_ceil(64);
        let blocks = graph.blocks();
        let mut live = vec![0u64; words * blocks.len()];
        let mut written = live.clone();
        let mut empty = vec![0u64; words];
        for id in
            (0..self.values.len()).filter(|&id| self.exposed[id] && self.values[id].fixed.is_none())
        {
            for (bit, _) in (first_bit[id]..).zip(self.dwords(id)).filter(|&(_, &block)| block == 0)
            {
                empty[bit as usize / 64] |= 1 << (bit % 64);
            }
        }
        for (index, block) in blocks.iter().enumerate() {
            let nodes = block.instructions.start as NodeId..block.instructions.end as NodeId;
            let live = &mut live[index * words..][..words];
            let written = &mut written[index * words..][..words];
            for node in nodes {
                for reference in source.references(node).iter().rev() {
                    let Range { start, end } = reference.register.indices();
                    let id = reference.register.id() as usize;
                    if !self.exposed[id] {
                        continue;
                    }
                    for (word, mask) in masks(first_bit[id] + start..first_bit[id] + end) {
                        live[word] |= if reference.reads { mask & !written[word] } else { 0 };
                        written[word] |= if reference.writes { mask } else { 0 };
                    }
                }
            }
            live.iter_mut().zip(&empty).for_each(|(live, empty)| *live &= !empty);
        }
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (index, block) in blocks.iter().enumerate().rev() {
                for &successor in block.successors() {
                    for word in 0..words {
                        let own = index * words + word;
                        let new = live[successor * words + word] & !written[own] & !live[own];
                        live[own] |= new;
                        changed |= new != 0;
                    }
                }
            }
        }
        let crosses = self.exposed.iter().zip(&self.several_blocks).map(|(a, b)| a | b).collect();
        LiveIn { first_bit, words, live, crosses }
    }
}

/// The dwords that each block needs on entry.
struct LiveIn {
    first_bit: Vec<u32>,
    words: usize,
    live: Vec<u64>,
    crosses: Vec<bool>,
}

impl LiveIn {
    fn crosses_blocks(&self, id: u32) -> bool {
        self.crosses[id as usize]
    }

    fn needs(&self, block: usize, id: u32) -> bool {
        let mut words = masks(self.first_bit[id as usize]..self.first_bit[id as usize + 1]);
        words.any(|(word, mask)| self.live[block * self.words + word] & mask != 0)
    }
}

/// A run of bits, word by word.
fn masks(Range { mut start, end }: Range<u32>) -> impl Iterator<Item = (usize, u64)> {
    std::iter::from_fn(move || {
        let bits = end.min((start | 63) + 1).checked_sub(start).filter(|&bits| bits > 0)?;
        let word = (start as usize / 64, u64::MAX >> (64 - bits) << (start % 64));
        start += bits;
        Some(word)
    })
}
