//! A memory unit, as a latency and a queue.

use gpu_arch::{Allowances, Counter, OpcodeClass, OpcodeFlags, Processor};
use isa::{Instruction, InstructionStatus};

use super::{course, full_wait, lead_in, stall_at_least};
use crate::Observer;

/// The most operations that a wait counter tells apart.
const DEPTH: usize = 64;

/// The instructions that a [`MemoryObserver`] follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Buffer, global, flat and scratch accesses.
    Vector,
    /// LDS accesses.
    Lds,
    /// Scalar loads.
    Scalar,
}

/// A memory unit's speed, in issue slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryModel {
    /// From issue until the wait counter drops.
    pub latency: u32,
    /// Operations that can be in flight.
    pub capacity: u32,
    /// The least time between two operations.
    pub interval: u32,
}

impl MemoryModel {
    /// A unit that takes an operation in every slot while it has room.
    pub const fn new(latency: u32, capacity: u32) -> Self {
        Self { latency, capacity, interval: 0 }
    }

    /// The same with `interval` slots between two operations.
    #[must_use]
    pub const fn paced(self, interval: u32) -> Self {
        Self { interval, ..self }
    }

    /// The usual model of `kind` on `processor`.
    pub fn typical(kind: MemoryKind, processor: Processor) -> Self {
        let timings = processor.timings();
        let Allowances { load_interval, lds_latency, lds_queue, .. } = timings.allowances;
        match kind {
            MemoryKind::Vector => Self::new(timings.turns(timings.cache_latency), DEPTH as u32)
                .paced(timings.turns(load_interval)),
            MemoryKind::Lds => Self::new(timings.turns(lds_latency), lds_queue),
            MemoryKind::Scalar => Self::new(timings.turns(timings.scalar_latency), DEPTH as u32),
        }
    }
}

/// When the last [`DEPTH`] operations finish.
#[derive(Clone, Debug)]
struct Finishes {
    times: [u32; DEPTH],
    count: usize,
}

impl Finishes {
    const NONE: Self = Self { times: [0; DEPTH], count: 0 };

    fn push(&mut self, time: u32) {
        self.times[self.count % DEPTH] = time;
        self.count += 1;
    }

    /// When at most `remaining` are in flight.
    fn until(&self, remaining: u32) -> u32 {
        let back = remaining as usize + 1;
        if back > self.count.min(DEPTH) { 0 } else { self.times[(self.count - back) % DEPTH] }
    }
}

/// Predicts the stalls of a full queue, and of waits for operations still in flight.
#[derive(Clone, Debug)]
pub struct MemoryObserver {
    kind: MemoryKind,
    model: MemoryModel,
    processor: Processor,
    now: u32,
    next_issue: u32,
    idle_from: u32,
    all: Finishes,
    /// Vector memory by its counter, where stores have their own.
    counted: [(Counter, Finishes); 3],
}

impl MemoryObserver {
    /// An idle unit.
    pub fn new(processor: Processor, kind: MemoryKind, model: MemoryModel) -> Self {
        Self {
            kind,
            model,
            processor,
            now: 0,
            next_issue: 0,
            idle_from: 0,
            all: Finishes::NONE,
            counted: [Counter::Load, Counter::Store, Counter::Async].map(|c| (c, Finishes::NONE)),
        }
    }

    #[inline]
    fn follows(&self, instruction: &Instruction) -> bool {
        instruction.class().is_some_and(|class| match self.kind {
            MemoryKind::Vector => class.is_vector_memory(),
            MemoryKind::Lds => class == OpcodeClass::Lds,
            MemoryKind::Scalar => class == OpcodeClass::Smem,
        })
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.idle_from <= self.now
    }

    /// When the instruction's wait is over.
    fn wait_ends(&self, instruction: &Instruction, status: &InstructionStatus) -> u32 {
        let wait = full_wait(instruction, status);
        let until =
            |counter, finishes: &Finishes| wait.get(counter).map_or(0, |n| finishes.until(n));
        let either = |a, b| until(a, &self.all).max(until(b, &self.all));
        let has = |counter: Counter| counter.exists_on(self.processor);
        match self.kind {
            MemoryKind::Vector if has(Counter::Store) => {
                self.counted.iter().map(|(counter, own)| until(*counter, own)).fold(0, u32::max)
            }
            MemoryKind::Vector => either(Counter::Load, Counter::Store),
            _ if !has(Counter::Km) => either(Counter::Ds, Counter::Km),
            MemoryKind::Lds => until(Counter::Ds, &self.all),
            MemoryKind::Scalar => until(Counter::Km, &self.all),
        }
    }
}

impl Observer for MemoryObserver {
    #[inline]
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        if self.is_idle() {
            return;
        }
        stall_at_least(status, self.wait_ends(instruction, status).saturating_sub(self.now));
        if self.follows(instruction) {
            let room = self.all.until(self.model.capacity.saturating_sub(1)).max(self.next_issue);
            stall_at_least(status, room.saturating_sub(self.now + lead_in(instruction, status)));
        }
    }

    #[inline]
    fn observe(&mut self, instruction: &Instruction, status: &InstructionStatus) {
        let follows = self.follows(instruction);
        if !follows && self.is_idle() {
            // Only differences of time matter, so an idle unit's clock may stand still.
            return;
        }
        let (issue, end) = course(instruction, status);
        if follows {
            let finish = (self.now + issue).saturating_add(self.model.latency);
            self.next_issue = (self.now + issue).saturating_add(self.model.interval);
            self.idle_from = finish.max(self.next_issue);
            self.all.push(finish);
            let returns = instruction.is(OpcodeFlags::LOAD) || !instruction.dsts().is_empty();
            let counter =
                if instruction.is(OpcodeFlags::ASYNC) { 2 } else { usize::from(!returns) };
            self.counted[counter].1.push(finish);
        }
        self.now = self.now.saturating_add(end);
    }
}
