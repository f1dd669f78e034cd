//! The dependence graph of one run of a block.
//!
//! An *anchor* keeps its place in program order: a matrix instruction, or an operation that is not
//! split, such as a store. All other tasks *float*, and time is counted in anchors: a task at time
//! `t` comes right before anchor `t`. An edge joins two tasks that touch the same element of the
//! same registers, one of them writing it. Nothing floats past an anchor that is no matrix
//! instruction, so those need no edges.
//!
//! The reads of fragments are no tasks. They are timed by the matrix instructions that use them.

use std::ops::Range;

use petgraph::graph::{DiGraph, NodeIndex};
use smallvec::SmallVec;

use super::{prefetch::is_needed_in_body, usage::arithmetic_cycles};
use crate::{
    expr::ValueId,
    graph::Reduction,
    layout::Layout,
    tile::{
        Action, BlockId, Destination, Kernel, Kind, OpId, Operand, Order, Pipeline, ReductionParts,
        SCALAR, Tiling, Uses,
    },
};

/// Matrix instructions after its own until a result can be read without nops.
const RESULT_LATENCY: u32 = 2;

pub(super) struct Task {
    pub(super) action: Action,
    pub(super) role: Role,
    /// The times between which it must happen, whatever it depends on.
    pub(super) earliest: u32,
    pub(super) latest: u32,
    /// Where it stands in program order.
    pub(super) written_at: u32,
    /// Its time on the vector unit.
    pub(super) cycles: u32,
    /// Anchors until its result is there.
    pub(super) latency: u32,
    /// Its result takes registers that are meant to be free again soon.
    pub(super) is_transient: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Matrix,
    /// Any other anchor.
    Unsplit,
    Floating,
    /// It floats, and makes a fragment, which takes new registers.
    Packing,
    /// It floats, and as a rule takes a branch, for which its wave stalls.
    Branching,
    /// It floats, and reads LDS.
    Reading,
}

/// Nodes are in program order, so every edge leads to a later one.
pub(super) struct Tasks {
    pub(super) graph: DiGraph<Task, ()>,
    pub(super) anchors: Vec<NodeIndex>,
    /// Cycles of vector arithmetic that one matrix instruction can hide.
    pub(super) shadow: u32,
    /// The vector unit bounds the loop, and cannot start in the turn after a matrix instruction.
    pub(super) has_idle_turn: bool,
}

/// The last task to write an element, and those that have read it since.
#[derive(Clone, Default)]
struct History {
    writer: Option<NodeIndex>,
    readers: SmallVec<[NodeIndex; 2]>,
}

struct Builder<'k> {
    kernel: &'k Kernel,
    block: BlockId,
    tasks: Tasks,
    /// By the first value to use the registers, and by element.
    histories: Vec<Vec<History>>,
    /// The time after the last unsplit anchor, and the first task since.
    floor: u32,
    unfenced: usize,
    /// Matrix instructions that an LDS access takes.
    lds_latency: u32,
}

impl Tasks {
    /// With a `pipeline`, they are those of its steady state, which leaves out what runs ahead.
    pub(super) fn new(
        kernel: &Kernel,
        uses: &Uses,
        block: BlockId,
        pipeline: Option<&Pipeline>,
    ) -> Self {
        let clock = super::Clock::new(kernel, &super::products(kernel, block));
        let lds_latency =
            kernel.processor().timings().allowances.busy_lds.div_ceil(clock.slot_cycles as u32);
        let length = clock.slot_cycles as u32 / super::waves_per_simd(kernel);
        let opens = kernel.processor().timings().vector_into_matrix;
        let shadow = opens.map_or(0, |opens| length.saturating_sub(opens));
        let tasks =
            Self { graph: DiGraph::new(), anchors: Vec::new(), shadow, has_idle_turn: false };
        let mut builder = Builder {
            kernel,
            block,
            tasks,
            histories: vec![Vec::new(); kernel.value_count()],
            floor: 0,
            unfenced: 0,
            lds_latency,
        };
        for (id, op) in kernel.ops(block) {
            let Some(Pipeline { streams, .. }) = pipeline else {
                builder.add(id);
                continue;
            };
            let received = streams
                .iter()
                .position(|stream| (stream.load, stream.destination) == (id, Destination::Body));
            match (&op.kind, received) {
                (_, Some(stream)) => builder.receive(id, stream),
                (Kind::Copy(_) | Kind::Write { .. } | Kind::Deallocate, _) => {}
                (Kind::Load { .. } | Kind::Reindex(_), _)
                    if !is_needed_in_body(kernel, uses, streams, id) => {}
                _ => builder.add(id),
            }
        }
        if pipeline.is_some() {
            builder.tasks.pace_reads(kernel);
            if super::is_paced(kernel, block) {
                builder.tasks.fit_to_shadows(kernel, clock.slots as u32);
            }
        }
        builder.tasks
    }

    /// Whether a fifth of the matrix instructions' shadows is left over by the arithmetic.
    pub(super) fn has_spare_shadows(&self) -> bool {
        let tasks = || self.graph.node_weights();
        let slots = tasks().filter(|task| task.role == Role::Matrix).count() as u32;
        let arithmetic = tasks().filter(|task| task.role != Role::Branching).map(|it| it.cycles);
        5 * arithmetic.sum::<u32>() <= 4 * slots * self.shadow
    }

    /// While the arithmetic fits in the shadows, a branch gets one to itself: with its stall,
    /// that is as long as the wave may take before its turn comes again.
    fn fit_to_shadows(&mut self, kernel: &Kernel, slots: u32) {
        let timings = kernel.processor().timings();
        let arithmetic: u32 = self.graph.node_weights().map(|task| task.cycles).sum();
        if arithmetic > slots * self.shadow {
            self.has_idle_turn = timings.vector_into_matrix > Some(timings.turn);
            return;
        }
        // Where a third of the shadows is spare, the neighbours make up for it unaided.
        if 3 * arithmetic <= 2 * slots * self.shadow {
            return;
        }
        for branch in self.graph.node_weights_mut().filter(|task| task.role == Role::Branching) {
            branch.cycles += self.shadow;
        }
    }

    /// Spreads each read for arithmetic over the first half of the matrix instructions. The second
    /// half is then free for filling the buffer again.
    fn pace_reads(&mut self, kernel: &Kernel) {
        let matrix = self
            .anchors
            .iter()
            .map(|&anchor| &self.graph[anchor])
            .filter(|task| task.role == Role::Matrix);
        let times: Vec<_> = matrix.map(|task| task.written_at).collect();
        for task in self.graph.node_weights_mut() {
            if let (Role::Reading, Action::Part { op, part }) = (task.role, task.action) {
                let time = times[part as usize * (times.len() / 2) / kernel.parts(op) as usize]
                    .min(task.latest);
                (task.earliest, task.latest) = (time, time);
            }
        }
    }
}

impl Builder<'_> {
    fn add(&mut self, id: OpId) {
        let (kernel, op) = (self.kernel, &self.kernel[id]);
        let loads = || kernel.reads(id).any(|value| kernel.is_deferred(value));
        match op.kind {
            Kind::Product(Some(ref tiling)) => self.product(id, tiling),
            Kind::Read(ref read) if read.fragment.is_some() => {}
            Kind::Read(ref read) => {
                for part in 0..kernel.parts(id) {
                    let task = self.push(Action::Part { op: id, part }, Role::Reading, 0);
                    (self.tasks.graph[task].latency, self.tasks.graph[task].is_transient) =
                        (self.lds_latency, true);
                    self.write(
                        task,
                        op.result(),
                        part * read.fetches.length..(part + 1) * read.fetches.length,
                    );
                }
            }
            Kind::Map { .. } if op.guard().is_some() => self.guarded(id),
            Kind::Map { part: length, packed } if !loads() => {
                let (operand, role) =
                    (&op.operands[0], if packed { Role::Packing } else { Role::Floating });
                let is_copy = !packed && kernel.plain(operand).is_some() && operand.shape != SCALAR;
                let least = if is_copy { kernel.processor().timings().vector } else { 0 };
                let cycles = length * arithmetic_cycles(kernel, operand).max(least);
                for part in 0..kernel.parts(id) {
                    let (task, elements) = (
                        self.push(Action::Part { op: id, part }, role, cycles),
                        part * length..(part + 1) * length,
                    );
                    self.evaluate(task, operand, kernel.layout_of(operand), elements.clone());
                    self.write(task, op.result(), elements);
                }
            }
            Kind::Reduce { axis, .. }
                if let parts = ReductionParts::new(kernel, id, axis)
                    && !parts.crosses_waves =>
            {
                self.reduction(id, &parts);
            }
            // Its reader does it.
            Kind::Load { .. } if kernel.is_deferred(op.result()) => {}
            _ if kernel.renaming(id).is_some() => {
                let (task, layout) = (
                    self.push(Action::Whole { op: id }, Role::Floating, 0),
                    kernel.layout_of(&op.operands[0]),
                );
                self.evaluate(task, &op.operands[0], layout, 0..layout.len());
                self.write(task, op.result(), 0..kernel.layout(op.result()).len());
            }
            _ => {
                let time = self.tasks.anchors.len() as u32;
                for task in self.tasks.graph.node_weights_mut().skip(self.unfenced) {
                    task.latest = task.latest.min(time);
                }
                let anchor = self.push(Action::Whole { op: id }, Role::Unsplit, 0);
                (self.floor, self.unfenced) = (time + 1, anchor.index() + 1);
            }
        }
    }

    /// The maps behind one branch are one task. Their guard is taken to be false.
    fn guarded(&mut self, first: OpId) {
        let kernel = self.kernel;
        let maps = kernel.guarded_together(self.block, first);
        let Some(guard) = kernel[first].guard().filter(|_| !maps.is_empty()) else { return };
        let is_scalar = kernel.exprs.facts(guard.expr).is_uniform();
        let cycles = if is_scalar { 0 } else { kernel.processor().timings().vector };
        let task = self.push(Action::Whole { op: first }, Role::Branching, cycles);
        for map in maps.iter().map(|&map| &kernel[map]) {
            let layout = kernel.layout(map.result());
            self.evaluate(task, &map.operands[0], layout, 0..layout.len());
            self.write(task, map.result(), 0..layout.len());
        }
    }

    fn receive(&mut self, load: OpId, stream: usize) {
        let (task, result) =
            (self.push(Action::Receive { stream }, Role::Floating, 0), self.kernel[load].result());
        (self.tasks.graph[task].earliest, self.tasks.graph[task].latest) = (0, 0);
        self.write(task, result, 0..self.kernel.layout(result).len());
    }

    fn product(&mut self, id: OpId, tiling: &Tiling) {
        let (kernel, op) = (self.kernel, &self.kernel[id]);
        let width = kernel.layout(op.result()).tuple;
        // Only those that this block computes have a history.
        let factors = op.operands[1..]
            .iter()
            .enumerate()
            .filter_map(|(position, factor)| Some((position, kernel.plain(factor)?)));
        let packed: Vec<_> =
            factors.filter(|(_, value)| !self.histories[value.index()].is_empty()).collect();
        for (slot, part) in tiling.slots().into_iter().zip(0..) {
            let task = self.push(Action::Part { op: id, part }, Role::Matrix, 0);
            (self.tasks.graph[task].latency, self.tasks.graph[task].is_transient) =
                (1 + RESULT_LATENCY, tiling.order == Order::Tuples);
            for &(position, value) in &packed {
                let fragment = kernel.layout(value).len() / tiling.fragments(position);
                let first = tiling.fragment_at(position, slot) * fragment;
                self.read(task, value, first..first + fragment);
            }
            let (layer, first) =
                (slot.step * tiling.depth + slot.layer, tiling.tuple_at(slot) * width);
            if layer == 0 || layer + 1 == tiling.steps * tiling.depth {
                self.write(task, op.result(), first..first + width);
            }
        }
    }

    fn reduction(&mut self, id: OpId, parts: &ReductionParts) {
        let (kernel, op) = (self.kernel, &self.kernel[id]);
        let (lines, step) = (kernel.layout(op.result()).len(), kernel.processor().timings().vector);
        // One instruction takes in two elements for a maximum or minimum.
        let is_paired =
            matches!(op.kind, Kind::Reduce { reduction: Reduction::Max | Reduction::Min, .. });
        let fold = if is_paired { step.div_ceil(2) } else { step };
        let (per_element, mut previous) =
            (fold.max(arithmetic_cycles(kernel, &op.operands[0])), None);
        for part in 0..parts.count() {
            let is_chunk = part < parts.chunks;
            let cycles = if is_chunk {
                parts.chunk(part).len() as u32 * per_element
            } else if part == parts.chunks || is_paired && part + 1 == parts.count() {
                0
            } else {
                lines * step
            };
            let task = self.push(Action::Part { op: id, part }, Role::Floating, cycles);
            follow(&mut self.tasks.graph, previous.replace(task), task);
            if is_chunk {
                self.evaluate(task, &op.operands[0], &parts.layout, parts.chunk(part));
            } else if part + 1 < parts.count() {
                self.tasks.graph[task].latency = self.lds_latency;
            } else {
                self.write(task, op.result(), 0..lines);
            }
        }
    }

    fn push(&mut self, action: Action, role: Role, cycles: u32) -> NodeIndex {
        let now = self.tasks.anchors.len() as u32;
        let is_anchor = matches!(role, Role::Matrix | Role::Unsplit);
        let (earliest, latest) = if is_anchor { (now, now) } else { (self.floor, u32::MAX) };
        let task = Task {
            action,
            role,
            earliest,
            latest,
            written_at: now,
            cycles,
            latency: 0,
            is_transient: false,
        };
        let task = self.tasks.graph.add_node(task);
        self.tasks.anchors.extend(is_anchor.then_some(task));
        task
    }

    /// The history of each element of `value`, and the graph to add their edges to.
    fn histories(&mut self, value: ValueId) -> (&mut [History], &mut DiGraph<Task, ()>) {
        let all = &mut self.histories[self.kernel.storage(value).index()];
        if all.is_empty() {
            all.resize_with(self.kernel.layout(value).len() as usize, History::default);
        }
        (all, &mut self.tasks.graph)
    }

    /// `task` reads what the `elements` of `operand` in `layout` are computed from.
    fn evaluate(
        &mut self,
        task: NodeIndex,
        operand: &Operand,
        layout: &Layout,
        elements: Range<u32>,
    ) {
        let kernel = self.kernel;
        for value in kernel.exprs.values(operand.expr) {
            match kernel.layout(value) {
                own if own.len() == 1 => self.read(task, value, 0..1),
                own if own.registers() == layout.registers() => {
                    self.read(task, value, elements.clone())
                }
                own => {
                    let same = |element| own.index_of(layout.offset(element));
                    self.read(task, value, elements.clone().map(same))
                }
            }
        }
    }

    fn read(&mut self, task: NodeIndex, value: ValueId, elements: impl Iterator<Item = u32>) {
        let (histories, graph) = self.histories(value);
        for element in elements {
            let history = &mut histories[element as usize];
            if history.readers.last() != Some(&task) {
                history.readers.push(task);
                follow(graph, history.writer, task);
            }
        }
    }

    fn write(&mut self, task: NodeIndex, value: ValueId, elements: Range<u32>) {
        let (histories, graph) = self.histories(value);
        for History { writer, readers } in
            &mut histories[elements.start as usize..elements.end as usize]
        {
            readers.iter().for_each(|&reader| follow(graph, Some(reader), task));
            readers.clear();
            follow(graph, writer.replace(task), task);
        }
    }
}

/// Makes the latest `task` follow an `earlier` one. If it does already, that is its newest edge.
fn follow(graph: &mut DiGraph<Task, ()>, earlier: Option<NodeIndex>, task: NodeIndex) {
    if let Some(earlier) = earlier
        && earlier != task
        && graph.neighbors(earlier).next() != Some(task)
    {
        graph.add_edge(earlier, task, ());
    }
}
