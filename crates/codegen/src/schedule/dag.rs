//! What must precede what within each region.

use std::ops::Range;

use gpu_arch::{OpcodeClass, OpcodeFlags};
use isa::{Instruction, Operand, Register, RegisterKind, Value as Named};

use super::{
    Value,
    liveness::number_dwords,
    source::{Kind, NodeId, Source, loads_to_lds},
};

const NONE: u32 = u32::MAX;
/// Slots for each kind of physical register.
const PHYSICAL_SLOTS: u32 = 1024;
/// Past this many distinct areas of one space in a region, a new one stands for all of it, which
/// keeps the time linear.
const MAX_AREAS: usize = 128;
/// More instructions than this between two matrix instructions are a phase of their own.
const MAX_PACED_RUN: u32 = 16;
const EVERYWHERE: Range<u64> = 0..u64::MAX;

/// Singly linked lists of nodes in one array, each with its youngest entry first.
#[derive(Default)]
struct Lists(Vec<(NodeId, u32)>);

impl Lists {
    fn push(&mut self, head: &mut u32, node: NodeId) {
        self.0.push((node, *head));
        *head = self.0.len() as u32 - 1;
    }

    fn iter(&self, mut head: u32) -> impl Iterator<Item = NodeId> {
        std::iter::from_fn(move || {
            let &(node, next) = self.0.get(head as usize)?;
            head = next;
            Some(node)
        })
    }
}

/// Every edge leads to a later node of the same region, so source order is always allowed.
pub(super) struct Dag {
    pub(super) predecessor_counts: Vec<u32>,
    /// Whether a node is arithmetic that a vector load of its region waits for.
    pub(super) feeds_load: Vec<bool>,
    heads: Vec<u32>,
    edges: Lists,
}

impl Dag {
    pub(super) fn new(instructions: &[Instruction], source: &Source, values: &[Value]) -> Self {
        let count = source.nodes.len();
        let reordered =
            |region: &&Range<NodeId>| region.len() > 1 && !source.nodes[region.start as usize].kept;
        let reordered_nodes: usize = source.regions.iter().filter(reordered).map(Range::len).sum();
        let first_slot = number_dwords(values.iter().map(|value| value.register.count()));
        let slots = first_slot[values.len()];
        let dag = Self {
            predecessor_counts: vec![0; count],
            feeds_load: vec![false; count],
            heads: vec![NONE; count],
            edges: Lists(Vec::with_capacity(3 * reordered_nodes)),
        };
        let mut builder = Builder {
            edges: Edges { dag, source, region_start: 0, node: 0 },
            first_slot,
            slots: vec![History::NONE; slots as usize],
            readers: Lists(Vec::with_capacity(3 * reordered_nodes)),
            areas: Default::default(),
        };
        for region in source.regions.iter().filter(reordered) {
            builder.add_region(region.clone(), instructions);
        }
        let mut dag = builder.edges.dag;
        for node in source.regions.iter().filter(reordered).flat_map(Range::clone).rev() {
            let kind = source.nodes[node as usize].kind;
            let leads_to_load = |next: NodeId| {
                dag.feeds_load[next as usize] || source.nodes[next as usize].kind == Kind::Load
            };
            dag.feeds_load[node as usize] =
                matches!(kind, Kind::Salu | Kind::Valu | Kind::ScalarLoad)
                    && dag.successors(node).any(leads_to_load);
        }
        dag
    }

    pub(super) fn successors(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.edges.iter(self.heads[node as usize])
    }
}

/// Adds edges that end at one node.
struct Edges<'a> {
    dag: Dag,
    source: &'a Source,
    region_start: NodeId,
    node: NodeId,
}

impl Edges<'_> {
    /// Puts the node after `earlier`, which may be [`NONE`], itself, or in a finished region.
    #[inline]
    fn after(&mut self, earlier: NodeId) {
        if !(self.region_start..self.node).contains(&earlier) {
            return;
        }
        // A locked section starts only when all of it can run, or it could wait under its lock for
        // something that the lock keeps out.
        let section = self.source.nodes[self.node as usize].section;
        let later = if earlier < section { section } else { self.node };
        let Dag { heads, edges, predecessor_counts, .. } = &mut self.dag;
        let head = &mut heads[earlier as usize];
        if edges.iter(*head).next() != Some(later) {
            edges.push(head, later);
            predecessor_counts[later as usize] += 1;
        }
    }

    /// Puts the node after the last write to a place and, if it writes, after the reads since.
    #[inline]
    fn follow(&mut self, history: History, writes: bool, readers: &Lists) {
        self.after(history.writer);
        if writes {
            let start = self.region_start;
            readers.iter(history.readers).take_while(|&r| r >= start).for_each(|r| self.after(r));
        }
    }
}

/// The last write to a register or an area of memory, and the reads since.
#[derive(Clone, Copy, PartialEq)]
struct History {
    writer: NodeId,
    readers: u32,
}

impl History {
    const NONE: Self = Self { writer: NONE, readers: NONE };

    #[inline]
    fn record(&mut self, node: NodeId, writes: bool, readers: &mut Lists) {
        if writes {
            *self = Self { writer: node, readers: NONE };
        } else {
            readers.push(&mut self.readers, node);
        }
    }
}

#[derive(Clone, Copy)]
enum Space {
    Lds,
    Global,
}

struct Builder<'a> {
    edges: Edges<'a>,
    /// Where each value's slots start, and then the physical registers'.
    first_slot: Vec<u32>,
    slots: Vec<History>,
    readers: Lists,
    /// The areas named so far in the region, by [`Space`].
    areas: [Vec<(Range<u64>, History)>; 2],
}

/// Which registers an instruction must be ordered by, apart from SCC.
fn tracked(register: Register) -> Register {
    match register {
        Register::VCCZ => Register::VCC,
        // One slot stands for both halves, as every vector instruction reads them.
        Register::EXEC | Register::EXEC_HI | Register::EXECZ => Register::EXEC_LO,
        _ => register,
    }
}

impl Builder<'_> {
    fn add_region(&mut self, region: Range<NodeId>, instructions: &[Instruction]) {
        self.edges.region_start = region.start;
        self.areas.iter_mut().for_each(Vec::clear);
        let source = self.edges.source;
        let mut scc = Vec::new();
        let mut last_of_kind = [NONE; Kind::COUNT];
        let mut last_by_hand = (NONE, NONE);
        self.keep_pace(region.clone());
        for id in region {
            let (node, instruction) = (source.nodes[id as usize], &instructions[id as usize]);
            if node.kind == Kind::Comment {
                continue;
            }
            self.edges.node = id;
            if node.is_hand_ordered() {
                let (stream, previous) = std::mem::replace(&mut last_by_hand, (node.stream, id));
                self.edges.after(if stream == node.stream { previous } else { NONE });
            }
            if node.kind == Kind::Barrier || node.kind.is_ordered() && !node.is_hand_ordered() {
                self.edges.after(std::mem::replace(&mut last_of_kind[node.kind as usize], id));
            }
            for reference in source.references(id).iter().rev() {
                let register = reference.register;
                let first = self.first_slot[register.id() as usize] + register.offset();
                self.access_slots(first..first + register.count(), reference.writes);
            }
            if node.is_plain_vector {
                self.access(Register::EXEC.into(), false, &mut [false; 2]);
                continue;
            }
            // Either path of a branch within the region may need SCC.
            let mut use_of_scc = (id, node.kind == Kind::Control, false);
            let mut named_spaces = [false; 2];
            for operand in instruction.reads() {
                use_of_scc.1 |= self.access(operand, false, &mut named_spaces);
            }
            for operand in instruction.writes() {
                use_of_scc.2 |= self.access(operand, true, &mut named_spaces);
            }
            scc.extend((use_of_scc.1 || use_of_scc.2).then_some(use_of_scc));
            self.access_unnamed_memory(instruction, node.kind, named_spaces);
        }
        self.order_scc(&scc);
    }

    /// Memory instructions in a short run between matrix instructions were paced by their emitter.
    /// They may slip later, but go at most one matrix instruction earlier.
    fn keep_pace(&mut self, region: Range<NodeId>) {
        let nodes = &self.edges.source.nodes;
        let matrices = region.clone().filter(|&id| nodes[id as usize].kind == Kind::Matrix);
        let (mut before_last, mut last) = (NONE, NONE);
        for next in matrices.chain([region.end]) {
            if before_last != NONE && next - last <= MAX_PACED_RUN {
                for id in (last + 1..next).filter(|&id| nodes[id as usize].kind.is_ordered()) {
                    self.edges.node = id;
                    self.edges.after(before_last);
                }
            }
            (before_last, last) = (last, next);
        }
    }

    /// Orders the node by an operand that is no virtual register. Returns whether it is SCC.
    #[inline]
    fn access(&mut self, operand: Operand, writes: bool, named_spaces: &mut [bool; 2]) -> bool {
        let (space, first, length) = match operand.value() {
            Named::Register(Register::SCC) => return true,
            Named::Register(register) => {
                let register = tracked(register);
                // Most kernels name only special registers, so those come first.
                let rank = RegisterKind::Special as u32 - register.kind() as u32;
                let first = self.first_slot[self.first_slot.len() - 1] + rank * PHYSICAL_SLOTS;
                let slot = |index: u32| first + index.min(PHYSICAL_SLOTS);
                let slots = slot(register.base())..slot(register.indices().end);
                if self.slots.len() < slots.end as usize {
                    self.slots.resize(slots.end as usize, History::NONE);
                }
                self.access_slots(slots, writes);
                return false;
            }
            Named::Lds { offset, bytes } => (Space::Lds, offset, bytes),
            Named::Memory(id) => (Space::Global, id, 1),
            _ => return false,
        };
        named_spaces[space as usize] = true;
        self.access_area(space, first.into()..u64::from(first) + u64::from(length), writes);
        false
    }

    #[inline]
    fn access_slots(&mut self, slots: Range<u32>, writes: bool) {
        // The dwords of a value mostly share one history, and then go on sharing it.
        let (mut before, mut after) = (None, History::NONE);
        for history in &mut self.slots[slots.start as usize..slots.end as usize] {
            if before.replace(*history) != Some(*history) {
                after = *history;
                self.edges.follow(after, writes, &self.readers);
                after.record(self.edges.node, writes, &mut self.readers);
            }
            *history = after;
        }
    }

    fn access_area(&mut self, space: Space, mut area: Range<u64>, writes: bool) {
        let areas = &mut self.areas[space as usize];
        if areas.len() >= MAX_AREAS && areas.iter().all(|(known, _)| *known != area) {
            area = EVERYWHERE;
        }
        let mut own = None;
        for (index, (known, history)) in areas.iter().enumerate() {
            if known.start < area.end && area.start < known.end {
                self.edges.follow(*history, writes, &self.readers);
            }
            own = own.or((*known == area).then_some(index));
        }
        let own = own.unwrap_or_else(|| {
            areas.push((area, History::NONE));
            areas.len() - 1
        });
        areas[own].1.record(self.edges.node, writes, &mut self.readers);
    }

    /// An instruction that names no area of a space it touches may touch all of it.
    fn access_unnamed_memory(&mut self, instruction: &Instruction, kind: Kind, named: [bool; 2]) {
        let flat = instruction.class() == Some(OpcodeClass::Flat);
        // Whether it writes each space, if it touches it.
        let (lds, global) = match kind {
            Kind::LdsRead => ((!instruction.is(OpcodeFlags::PERMUTE)).then_some(false), None),
            Kind::LdsWrite => (Some(true), None),
            Kind::Load if loads_to_lds(instruction) => (Some(true), Some(false)),
            Kind::Load | Kind::ScalarLoad => (flat.then_some(false), Some(false)),
            Kind::Store => {
                ((flat || instruction.is(OpcodeFlags::FROM_LDS)).then_some(flat), Some(true))
            }
            Kind::Barrier if named == [false; 2] => (Some(true), Some(true)),
            Kind::Control => (Some(true), Some(true)),
            _ => return,
        };
        for (space, writes) in [(Space::Lds, lds), (Space::Global, global)] {
            if let Some(writes) = writes.filter(|_| !named[space as usize]) {
                self.access_area(space, EVERYWHERE, writes);
            }
        }
    }

    /// Takes each `(node, reads, writes)` of SCC. Most scalar arithmetic writes it for nobody; such
    /// writes keep no order among themselves, but stay out from between a write and its readers.
    fn order_scc(&mut self, uses: &[(NodeId, bool, bool)]) {
        let mut definition = NONE;
        let (mut readers, mut unread) = (Vec::new(), Vec::new());
        for (index, &(node, reads, writes)) in uses.iter().enumerate() {
            self.edges.node = node;
            self.edges.after(definition);
            if reads {
                readers.push(node);
            }
            if !writes {
                continue;
            }
            readers.iter().for_each(|&reader| self.edges.after(reader));
            // The region's last write may be read by the next region.
            if uses.get(index + 1).is_none_or(|&(_, next_reads, _)| next_reads) {
                unread.drain(..).for_each(|write| self.edges.after(write));
                readers.clear();
                definition = node;
            } else {
                unread.push(node);
            }
        }
    }
}
