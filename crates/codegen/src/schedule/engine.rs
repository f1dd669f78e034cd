//! Walking the graph: peek the candidates, pick one, complete it, record it.

use std::ops::Range;

use gpu_arch::Processor;
use isa::{Instruction, InstructionStatus, Program, Register, Value as Named, VirtualRegister};
use sched_observers::{
    AllocatingObserver, Decoded, Observers, ScheduleError, SupportedInstructionObserver, Trial,
    lead_in,
};

use super::{
    Job, Value, Weights,
    copies::Copies,
    dag::Dag,
    lifetimes::Lifetimes,
    locks::Locks,
    placement::{self, Advance, Budget},
    policy::{Judge, Policy},
    ready::Ready,
    source::{Kind, Node, NodeId, Reference, Source},
};
use crate::{Result, Scheduler};

/// How far past the oldest unscheduled instruction a candidate may be.
const WINDOW: u32 = 512;
/// The same for hand-built streams, which lie one after another in the source.
const STREAM_WINDOW: u32 = 8192;

/// A loop is scheduled as if it started this long after what precedes it, when all that is over.
const SETTLING_SLOTS: u32 = 1024;

/// What is known before scheduling, and serves every attempt.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) source: &'a Source,
    pub(super) dag: &'a Dag,
    pub(super) lifetimes: &'a Lifetimes,
    pub(super) values: &'a [Value],
}

/// Why an attempt stopped.
pub(super) enum Stuck {
    OutOfRegisters(NodeId),
    Refused(String),
}

/// What changes about a node during an attempt.
#[derive(Clone, Copy, Default)]
struct Progress {
    predecessors_left: u32,
    /// What its kind costs.
    base_cost: u32,
    /// When the stall that it was last found to have will be over.
    wakes: u32,
    /// What it was last found to cost by going early.
    early_cost: u32,
    scheduled: bool,
}

/// What the observers said of a node in this step.
#[derive(Default)]
struct Peeked {
    node: NodeId,
    status: InstructionStatus,
    trial: Trial,
    decoded: Decoded,
}

pub(super) struct Engine<'a> {
    state: State<'a>,
    policy: Policy,
    ready: Ready,
    locks: Locks,
    /// By value.
    uses_left: Vec<u32>,
    candidates: Vec<NodeId>,
    order: Vec<NodeId>,
    region_start: NodeId,
}

/// The part of the engine that judges candidates.
struct State<'a> {
    plan: Plan<'a>,
    processor: Processor,
    /// In source order. Peeking writes physical registers over the virtual ones, which
    /// [`Source::references`] remembers, so no instruction is ever copied.
    instructions: &'a mut [Instruction],
    observers: &'a mut Observers,
    weights: Weights,
    progress: Vec<Progress>,
    advance: Advance,
    /// The first `fresh` are of this step. The rest are kept to be overwritten.
    peeked: Vec<Peeked>,
    fresh: usize,
    oldest: NodeId,
    /// In issue slots.
    now: u32,
    /// From the end of the last matrix instruction's issue until the next one can go.
    shadow: Range<u32>,
}

impl<'a> Engine<'a> {
    pub(super) fn new(
        plan: Plan<'a>,
        budget: &Budget,
        scheduler: Scheduler,
        observers: &'a mut Observers,
        program: &'a mut Program,
    ) -> Result<Self> {
        placement::declare(&plan, budget, observers.registers_mut())?;
        let (options, count) = (plan.job.options, plan.source.nodes.len());
        let weights = options.weights.unwrap_or(Weights::of(options.cost));
        Ok(Self {
            state: State {
                plan,
                processor: program.processor(),
                instructions: &mut program.instructions,
                observers,
                weights,
                progress: vec![Progress::default(); count],
                advance: Advance::new(budget, count),
                peeked: Vec::new(),
                fresh: 0,
                oldest: 0,
                now: 0,
                shadow: 0..0,
            },
            policy: Policy::new(scheduler, options.seed),
            ready: Ready::new(count),
            locks: Locks::default(),
            uses_left: plan.lifetimes.of.iter().map(|lifetime| lifetime.uses).collect(),
            candidates: Vec::new(),
            order: Vec::with_capacity(count),
            region_start: 0,
        })
    }

    /// Completes every instruction where it lies. Returns the order to put them in, as far as it
    /// got, and whether that is all of them.
    pub(super) fn run(mut self) -> (Vec<NodeId>, Result<(), Stuck>) {
        let outcome = self.schedule();
        (self.order, outcome)
    }

    /// Shows the observers every instruction of an `order` that [`Self::run`] gave.
    pub(super) fn replay(mut self, order: &[NodeId]) {
        let nodes = &self.state.plan.source.nodes;
        for &id in order.iter().filter(|&&id| nodes[id as usize].kind != Kind::Comment) {
            self.state.find_oldest(nodes.len() as NodeId);
            self.state.fresh = 0;
            let Ok(index) = self.take_registers(id) else { return };
            self.state.observe(id, index);
            self.retire(id);
        }
    }

    fn schedule(&mut self) -> Result<(), Stuck> {
        let Plan { source, dag, lifetimes, .. } = self.state.plan;
        let mut copies = None::<Copies>;
        for region in &source.regions {
            let nodes = &source.nodes[region.start as usize..region.end as usize];
            if nodes[0].kept {
                self.place_in_order(region.clone())?;
                continue;
            }
            let by_hand = nodes.iter().any(|node| node.is_hand_ordered());
            if let Some(copies) = copies.as_ref().filter(|_| !by_hand)
                && let Some(order) = copies.order_of(region, &self.order, dag)
            {
                self.place_in_order(order.into_iter())?;
                continue;
            }
            if let Some(body) = lifetimes.loop_after(region.start).filter(|_| source.may_skip) {
                copies = Copies::find(source, body);
            }
            for (id, node) in region.clone().zip(nodes) {
                let progress = &mut self.state.progress[id as usize];
                progress.predecessors_left = dag.predecessor_counts[id as usize];
                progress.base_cost =
                    self.state.weights.of_kind(node.kind, dag.feeds_load[id as usize]);
                if node.kind != Kind::Comment && progress.predecessors_left == 0 {
                    self.make_ready(id);
                }
            }
            self.region_start = region.start;
            let window = if by_hand { STREAM_WINDOW } else { WINDOW };
            while self.state.find_oldest(region.end) {
                let oldest = self.state.oldest;
                let node = self.choose(oldest..region.end.min(oldest + window), region.end);
                self.commit(node)?;
            }
            self.append_comments_before(region.end);
        }
        Ok(())
    }

    /// Gives a region whose `order` is known its registers, without showing it to the other observers.
    fn place_in_order(&mut self, order: impl Iterator<Item = NodeId>) -> Result<(), Stuck> {
        let (plan, start) = (self.state.plan, self.order.len());
        let supported = SupportedInstructionObserver::new(self.state.processor);
        let (registers, uses_left) =
            (self.state.observers.registers_mut(), &mut self.uses_left[..]);
        self.order.extend(order);
        for &id in &self.order[start..] {
            let (node, instruction) =
                (&plan.source.nodes[id as usize], &mut self.state.instructions[id as usize]);
            if node.kind == Kind::Comment {
                continue;
            }
            let references = plan.source.references_of(node);
            make_physical(instruction, references, |register| registers.place(register))
                .ok_or(Stuck::OutOfRegisters(id))?;
            if node.kind == Kind::Control {
                for held in plan.held_by(id) {
                    registers.place(held).ok_or(Stuck::OutOfRegisters(id))?;
                }
            }
            if let Some(objection) = supported.objection(instruction) {
                return Err(Stuck::Refused(objection));
            }
            registers.count_instruction();
            self.locks.record(node.stream, instruction);
            plan.count_uses(id, node, uses_left, registers);
        }
        self.state.oldest = self.order.len() as NodeId;
        Ok(())
    }

    fn make_ready(&mut self, id: NodeId) {
        let Plan { source, dag, .. } = self.state.plan;
        self.ready.insert(id, &source.nodes[id as usize], dag.feeds_load[id as usize]);
    }

    fn choose(&mut self, window: Range<NodeId>, region_end: NodeId) -> NodeId {
        let Self { state, policy, ready, locks, candidates, .. } = self;
        let oldest = window.start;
        state.fresh = 0;
        if policy.is_sequential() {
            return oldest;
        }
        candidates.clear();
        ready.candidates(window, candidates);
        let nodes = &state.plan.source.nodes;
        let unlocked = |state: &State, id: NodeId| {
            locks.allow(nodes[id as usize].stream, &state.instructions[id as usize])
        };
        // A barrier that went early would make the other waves wait for what it passed.
        candidates.retain(|&id| {
            let node = &nodes[id as usize];
            (node.kind != Kind::Barrier || id == oldest || node.is_hand_ordered())
                && (locks.is_empty() || unlocked(state, id))
        });

        let picked =
            policy.pick(candidates, state).filter(|&id| id == oldest || state.has_registers(id));
        // The oldest can always go, unless a lock keeps it out; and then that lock's holder can.
        let mut fallbacks = std::iter::once(oldest).chain(ready.heads(oldest..region_end));
        picked.or_else(|| fallbacks.find(|&id| unlocked(state, id))).unwrap_or(oldest)
    }

    fn commit(&mut self, id: NodeId) -> Result<(), Stuck> {
        let index = self.take_registers(id)?;
        self.state.observe(id, index);
        self.retire(id);
        self.ready.remove(id);
        for successor in self.state.plan.dag.successors(id) {
            let left = &mut self.state.progress[successor as usize].predecessors_left;
            *left -= 1;
            if *left == 0 {
                self.make_ready(successor);
            }
        }
        Ok(())
    }

    /// Places the values that a node is the first to name. Returns its index in `peeked`.
    fn take_registers(&mut self, id: NodeId) -> Result<usize, Stuck> {
        let state = &mut self.state;
        let Plan { lifetimes, values, .. } = state.plan;
        let index = state.peek(id);
        let Peeked { status, trial, .. } = &state.peeked[index];
        match ScheduleError::of(status) {
            None => {}
            Some(ScheduleError::OutOfRegisters(_)) => return Err(Stuck::OutOfRegisters(id)),
            Some(refusal) => return Err(Stuck::Refused(refusal.to_string())),
        }
        for value in trial.values().map(|value| value as usize) {
            if lifetimes.of[value].first > state.oldest {
                state.advance.borrow(values[value].register, lifetimes.of[value].first);
            }
        }
        state.observers.registers_mut().commit(trial);
        Ok(index)
    }

    /// Appends a node to the order, and frees the values that it is the last to name.
    fn retire(&mut self, id: NodeId) {
        let (plan, state) = (self.state.plan, &mut self.state);
        let node = &plan.source.nodes[id as usize];
        self.locks.record(node.stream, &state.instructions[id as usize]);
        plan.count_uses(id, node, &mut self.uses_left, state.observers.registers_mut());
        state.progress[id as usize].scheduled = true;
        self.append_comments_before(id);
        self.order.push(id);
    }

    /// Appends the comments that stand just before `id` in the present region.
    fn append_comments_before(&mut self, id: NodeId) {
        let nodes = &self.state.plan.source.nodes[self.region_start as usize..id as usize];
        let comments = nodes.iter().rev().take_while(|node| node.kind == Kind::Comment).count();
        self.order.extend(id - comments as NodeId..id);
    }
}

/// Frees a value that an instruction of this `kind` was the last to name.
#[inline(never)]
fn release(registers: &mut AllocatingObserver, whole: VirtualRegister, kind: Kind) {
    // Its unit may read or write the registers for some time yet.
    let lingers = !matches!(kind, Kind::Salu | Kind::Valu);
    if let Some(base) = registers.base(whole).filter(|_| lingers) {
        registers.rest(whole.file(), base..base + whole.count());
    }
    registers.free(whole);
}

impl<'a> Plan<'a> {
    /// The values that a node keeps in place without naming them.
    fn held_by(self, id: NodeId) -> impl Iterator<Item = VirtualRegister> + use<'a> {
        let is_control = self.source.nodes[id as usize].kind == Kind::Control;
        let holds = if is_control { self.lifetimes.held_by(id) } else { &[] };
        holds.iter().map(|&(_, value)| self.values[value as usize].register)
    }

    /// Takes a node's uses off those that are left, and frees the values that then have none.
    #[inline(always)]
    fn count_uses(
        self,
        id: NodeId,
        node: &Node,
        left: &mut [u32],
        registers: &mut AllocatingObserver,
    ) {
        let mut is_last = |named: VirtualRegister| {
            left[named.id() as usize] -= 1;
            left[named.id() as usize] == 0
        };
        for &Reference { register, .. } in self.source.references_of(node) {
            if is_last(register) {
                release(registers, self.values[register.id() as usize].register, node.kind);
            }
        }
        if node.kind == Kind::Control {
            let ended = self.held_by(id).filter(|&held| is_last(held));
            ended.for_each(|whole| release(registers, whole, node.kind));
        }
    }
}

impl State<'_> {
    /// Moves `oldest` to the first node before `end` that is still to be scheduled, if there is one.
    fn find_oldest(&mut self, end: NodeId) -> bool {
        while self.oldest < end {
            let index = self.oldest as usize;
            self.advance.reach(self.oldest);
            if !self.progress[index].scheduled
                && self.plan.source.nodes[index].kind != Kind::Comment
            {
                return true;
            }
            self.oldest += 1;
        }
        false
    }

    /// Asks the observers about a node, once in each step. Returns its index in `peeked`.
    fn peek(&mut self, id: NodeId) -> usize {
        if let Some(index) = self.peeked[..self.fresh].iter().position(|known| known.node == id) {
            return index;
        }
        if self.fresh == self.peeked.len() {
            self.peeked.push(Peeked::default());
        }
        let Peeked { node, status, trial, decoded } = &mut self.peeked[self.fresh];
        (*node, *status) = (id, InstructionStatus::default());
        let registers = self.observers.registers();
        let named = self.plan.source.references(id).iter().map(|reference| reference.register);
        *trial = registers.trial(named.chain(self.plan.held_by(id)), status);
        let instruction = &mut self.instructions[id as usize];
        let references = self.plan.source.references(id);
        if !status.is_out_of_registers() {
            make_physical(instruction, references, |register| registers.resolve(register, trial));
            self.observers.peek_placed(instruction, decoded, status);
        }
        self.fresh += 1;
        self.fresh - 1
    }

    /// Lets the observers complete and record a node, whose entry in `peeked` is at `index`.
    fn observe(&mut self, id: NodeId, index: usize) {
        let Plan { job, source, lifetimes, .. } = self.plan;
        let Peeked { status, decoded, .. } = &mut self.peeked[index];
        let kind = source.nodes[id as usize].kind;
        if kind == Kind::Control && lifetimes.loop_after(id).is_some() {
            // `settle` lets the first iteration catch up in front of the loop.
            status.stall_cycles += SETTLING_SLOTS;
        }
        let instruction = &mut self.instructions[id as usize];
        let executes = u32::from(instruction.opcode().is_some());
        let slots = lead_in(instruction, status) + status.stall_cycles + status.additional_cycles;
        self.now = self.now.saturating_add(slots + executes);
        let written = (instruction.attached_wait(), instruction.attached_nops());
        self.observers.commit_placed(instruction, decoded, status);
        if kind == Kind::Matrix {
            self.shadow = self.now..self.now;
        }
        if job.observers.is_empty() {
            // These hold for the layout only. `settle` finds those that hold on every path.
            instruction.set_wait(written.0);
            instruction.set_nops(written.1);
        }
        if job.options.keep_statuses {
            instruction.set_peeked_status(status.clone());
        }
    }

    fn has_registers(&mut self, id: NodeId) -> bool {
        let index = self.peek(id);
        !self.peeked[index].status.is_out_of_registers()
    }
}

/// Writes over each operand of `references` the register that `place` gives for it. Fails at the
/// first that has none.
#[inline(always)]
fn make_physical(
    instruction: &mut Instruction,
    references: &[Reference],
    mut place: impl FnMut(VirtualRegister) -> Option<Register>,
) -> Option<()> {
    for &Reference { register, position, .. } in references {
        let placed = Named::Register(place(register)?);
        match instruction.operands_mut().get_mut(usize::from(position)) {
            Some(operand) => *operand = operand.with_value(placed),
            None => set_unprinted(instruction, position, placed),
        }
    }
    Some(())
}

/// Changes the operand at `position` in [`Instruction::for_each_operand_mut`], if there is one.
#[cold]
fn set_unprinted(instruction: &mut Instruction, position: u16, value: Named) {
    let mut positions = 0..;
    instruction.for_each_operand_mut(|operand| {
        if positions.next() == Some(position) {
            *operand = operand.with_value(value);
        }
    });
}

impl Judge for State<'_> {
    fn stream(&self, node: NodeId) -> u32 {
        self.plan.source.nodes[node as usize].stream
    }

    fn base_cost(&self, node: NodeId) -> u64 {
        self.progress[node as usize].base_cost.into()
    }

    fn floor(&self, node: NodeId) -> u64 {
        let Progress { wakes, early_cost, .. } = self.progress[node as usize];
        let stall = u64::from(wakes.saturating_sub(self.now)) * u64::from(self.weights.stall);
        self.base_cost(node) + stall + if node == self.oldest { 0 } else { early_cost.into() }
    }

    fn cost(&mut self, node: NodeId) -> Option<u64> {
        let index = self.peek(node);
        let status = &self.peeked[index].status;
        let kind = self.plan.source.nodes[node as usize].kind;
        let is_oldest = node == self.oldest;
        let early = if is_oldest { 0 } else { self.weights.of_going_early(kind, status) };
        let progress = &mut self.progress[node as usize];
        progress.wakes = self.now.saturating_add(status.stall_cycles);
        progress.early_cost = early.try_into().unwrap_or(u32::MAX);
        let mut overrun = 0;
        if kind == Kind::Matrix {
            self.shadow.end = progress.wakes;
        } else if !(is_oldest && self.now == self.shadow.start) {
            // What does not fit had better start a shadow of its own, where the most of it is hidden.
            let instruction = &self.instructions[node as usize];
            let slots =
                lead_in(instruction, status) + status.stall_cycles + 1 + status.additional_cycles;
            let left = self.shadow.end.saturating_sub(self.now);
            overrun = if slots > left { self.weights.of_overrun(left) } else { 0 };
        }
        let cost = self.base_cost(node)
            + early
            + overrun
            + self.weights.of_status(kind, status, self.processor);
        (!status.is_out_of_registers()).then_some(cost)
    }

    fn affordable(&self, node: NodeId) -> bool {
        if node == self.oldest {
            return true;
        }
        let mut new = [0; 3];
        for reference in self.plan.source.references(node).iter().filter(|r| r.writes) {
            if self.observers.registers().base(reference.register).is_none() {
                let whole = self.plan.values[reference.register.id() as usize].register;
                new[whole.file() as usize] += whole.count();
            }
        }
        self.advance.allows(new, self.oldest, node, self.plan.lifetimes)
    }
}
