//! One compute unit, which issues its waves' instructions in order of time.

use std::{collections::VecDeque, ops::Range};

use gpu_arch::{Counter, Timings};
use ldsmodel::{Cost, Direction, Op};

use super::{
    Cause,
    calendar::{Calendar, Slots},
    memory::{MemoryPath, Misses, Request},
    trace::{Access, Step, Trace},
    wave::{Issue, Wave},
    work::{Kind, Transfer, Work},
};
use crate::registers::lanes_of;

/// No compute unit holds more.
pub(super) const MOST_WAVES: usize = Slots::BITS as usize;

/// Steps of one class on one SIMD can all issue at the same time, once their own waves are ready.
#[derive(Clone, Copy)]
enum Class {
    Scalar,
    Branch,
    Vector,
    Transcendental,
    /// It needs the matrix unit to be idle.
    Matrix,
    Lds,
    Memory,
}

impl Class {
    const COUNT: usize = Self::Memory as usize + 1;

    /// `None` for a step that needs no unit.
    #[inline]
    fn of(kind: &Kind) -> Option<Self> {
        Some(match kind {
            Kind::Scalar | Kind::ScalarLoad => Self::Scalar,
            Kind::Branch => Self::Branch,
            Kind::Vector { needs_idle_matrix: false, .. } => Self::Vector,
            Kind::Transcendental(_) => Self::Transcendental,
            Kind::Vector { .. } | Kind::Matrix(_) => Self::Matrix,
            Kind::Lds(_) => Self::Lds,
            Kind::Memory(_) => Self::Memory,
            _ => return None,
        })
    }
}

/// When each part of a SIMD is next free.
#[derive(Clone, Copy, Default)]
struct Simd {
    scalar: u64,
    branch: u64,
    lds: u64,
    memory: u64,
    vector: u64,
    transcendental: u64,
    matrix: u64,
    /// When the running matrix instruction lets vector arithmetic in.
    beside_matrix: u64,
    /// For each class, the waves that have tried to issue such a step and could not.
    queued: [Slots; Class::COUNT],
}

/// What issuing a step did.
struct Effect {
    released: u64,
    cause: Cause,
    busy: Range<u64>,
    /// When its counters drop.
    finished: u64,
}

/// A part of a tensor load, which takes the LDS's banks when it passes the L1.
struct Piece {
    time: u64,
    bytes: u32,
    lds_address: u32,
}

struct Engine<'a> {
    trace: &'a Trace,
    machine: &'a Timings,
    waves: Vec<Wave<'a>>,
    simds: Vec<Simd>,
    lds: ldsmodel::Unit,
    memory: MemoryPath,
    /// In order of time.
    pieces: VecDeque<Piece>,
    calendar: Calendar,
    /// The waves that have yet to take their turn at the present time.
    due: Slots,
    /// The waves at each priority.
    priorities: [Slots; 4],
    /// The waves whose next step goes to a unit that the SIMDs share.
    sharing: Slots,
    /// For each wave, the longest delay of its next step so far, and the reason.
    blocked: [(u64, Cause); MOST_WAVES],
}

/// Runs `workgroups` copies of the traced workgroup together, and gives their waves' records.
pub(super) fn run(trace: &Trace, workgroups: usize, misses: Misses) -> Vec<Wave<'_>> {
    let simds = trace.processor.limits().simds as usize;
    let copies = (0..workgroups).flat_map(|group| trace.waves.iter().map(move |w| (group, w)));
    let mut engine = Engine {
        trace,
        machine: &trace.machine,
        waves: (copies.enumerate())
            .map(|(slot, (workgroup, steps))| Wave::new(steps, slot % simds, workgroup))
            .collect(),
        simds: vec![Simd::default(); simds],
        lds: ldsmodel::Unit::new(trace.lds),
        memory: MemoryPath::new(trace.machine, misses),
        pieces: VecDeque::new(),
        calendar: Calendar::default(),
        due: 0,
        priorities: [Slots::MAX, 0, 0, 0],
        sharing: 0,
        blocked: [(0, Cause::Issue); MOST_WAVES],
    };
    (0..engine.waves.len()).for_each(|slot| engine.calendar.add(0, 1 << slot));
    while let Some((now, due)) = engine.calendar.take_next() {
        while let Some(piece) = engine.pieces.pop_front_if(|piece| piece.time <= now) {
            engine.fill(&piece);
        }
        engine.due = due;
        engine.give_turns(now);
    }
    engine.waves
}

impl Engine<'_> {
    /// Higher priority goes first. Then a SIMD's own units serve the oldest wave, and the units
    /// that SIMDs share serve the longest waiting.
    fn give_turns(&mut self, now: u64) {
        let sharing = self.sharing;
        for level in self.priorities.into_iter().rev() {
            while self.due & level != 0 {
                let slot = lanes_of(self.due & level & !sharing).next().or_else(|| {
                    lanes_of(self.due & level).min_by_key(|&slot| self.waves[slot].since)
                });
                let Some(slot) = slot else { break };
                self.due &= !(1 << slot);
                while self.advance(slot, now) {}
            }
        }
    }

    /// The first turn at or after `time`.
    fn turn_at(&self, time: u64) -> u64 {
        let within = u64::from(self.machine.turn) - 1;
        (time + within) & !within
    }

    /// Issues the wave's next step, or notes when to try again. Returns whether it still has its
    /// turn, as it does after a step that takes no time.
    fn advance(&mut self, slot: usize, now: u64) -> bool {
        let (trace, own) = (self.trace, 1 << slot);
        let Some(step) = self.waves[slot].next_step() else { return false };
        let work = &trace.work[step.index as usize];
        let (earliest, cause) = self.earliest(slot, step, work, now);
        let mut unqueued = 0;
        let queued = match Class::of(&work.kind) {
            Some(class) => &mut self.simds[self.waves[slot].simd].queued[class as usize],
            None => &mut unqueued,
        };
        if earliest > now {
            // A queued wave has waited out its own operands, so what holds it holds its whole queue.
            let held = own | if *queued & own != 0 { *queued & self.due } else { 0 };
            *queued |= own;
            let ready = self.turn_at(earliest);
            for slot in lanes_of(held) {
                self.blocked[slot] = self.blocked[slot].max((ready - now, cause));
            }
            self.due &= !held;
            self.calendar.add(ready, held);
            return false;
        }
        *queued &= !own;
        let Effect { released, cause, busy, finished } = self.issue(slot, step, work, now);
        let released = self.turn_at(released);
        let wave = &mut self.waves[slot];
        for &counter in work.counters.iter().flatten() {
            wave.count(counter, now, finished);
        }
        let (_, before) = std::mem::replace(&mut self.blocked[slot], (0, Cause::Issue));
        wave.log.push(Issue { issued: now, released, busy, before, after: cause });
        wave.since = released;
        let next = wave.next_step().map(|next| &trace.work[next.index as usize].kind);
        let shares = matches!(next, Some(Kind::Lds(_) | Kind::Memory(_)));
        self.sharing = self.sharing & !own | Slots::from(shares) << slot;
        let goes_on = next.is_some() && !wave.at_barrier;
        if next.is_none() || matches!(work.kind, Kind::Barrier { .. }) {
            self.open_barrier(self.waves[slot].workgroup, now);
        }
        if goes_on && released > now {
            self.calendar.add(released, own);
        }
        goes_on && released == now
    }

    /// When `step` could issue as things stand, and what it would wait for.
    fn earliest(&self, slot: usize, step: &Step, work: &Work, now: u64) -> (u64, Cause) {
        let wave = &self.waves[slot];
        let simd = &self.simds[wave.simd];
        let Some(class) = Class::of(&work.kind) else {
            return (now.max(wave.has(work.delay)), Cause::Issue);
        };
        let (own, shared) = match class {
            Class::Scalar => (simd.scalar, (0, Cause::Issue)),
            Class::Branch => (simd.branch, (0, Cause::Issue)),
            Class::Vector => (simd.vector, (simd.beside_matrix, Cause::Matrix)),
            Class::Transcendental => {
                (simd.vector.max(simd.transcendental), (simd.beside_matrix, Cause::Matrix))
            }
            Class::Matrix => (simd.vector, (simd.matrix, Cause::Matrix)),
            Class::Lds => {
                let op = if let Kind::Lds(op) = work.kind { op } else { None };
                let pair = self.trace.lds.pair_of(wave.simd);
                let service = self.lds.peek(now, pair, self.lds_cost(slot, step, op));
                (simd.lds, (service.issued, Cause::LdsQueue))
            }
            Class::Memory => (simd.memory, (self.memory.has_room_at(), Cause::MemoryQueue)),
        };
        // An operation that would overflow a counter is held back.
        let room = work.counters.into_iter().flatten().filter_map(|counter| {
            let most = counter.max(self.trace.processor)?;
            Some((wave.drained_to(counter, u32::from(most) - 1), shared.1))
        });
        let is_scalar = matches!(work.kind, Kind::Scalar | Kind::Branch);
        let holds_wave = is_scalar || !self.machine.early_issue_blocks_simd;
        let operand = wave.has(work.delay).max(wave.has(work.operand.filter(|_| holds_wave)));
        room.fold(shared.max((own.max(operand), Cause::Issue)), Ord::max)
    }

    fn lds_cost(&self, slot: usize, step: &Step, op: Option<Op>) -> Cost {
        let cost = match step.access {
            Access::Lds(cost) => cost,
            _ => self.trace.lds.ideal_cost(op.unwrap_or(Op::DWORD_READ)),
        };
        self.trace.lds.for_workgroup(cost, self.waves[slot].workgroup)
    }

    fn issue(&mut self, slot: usize, step: &Step, work: &Work, now: u64) -> Effect {
        let next_turn = now + u64::from(self.machine.turn);
        let mut effect = Effect {
            released: next_turn,
            cause: Cause::Issue,
            busy: now..next_turn,
            finished: now,
        };
        let wave = &mut self.waves[slot];
        let simd = &mut self.simds[wave.simd];
        // Arithmetic that issues before its operand is ready waits in the SIMD's pipeline.
        let start = now.max(wave.has(work.operand));
        match work.kind {
            Kind::Nothing => {}
            Kind::Scalar => simd.scalar = next_turn,
            Kind::ScalarLoad => {
                simd.scalar = next_turn;
                effect.finished = now + u64::from(self.machine.scalar_latency);
            }
            Kind::Idle(turns) => {
                effect.released = now + u64::from(turns) * u64::from(self.machine.turn);
                effect.cause = Cause::Nop;
            }
            Kind::Priority(priority) => {
                self.priorities = self.priorities.map(|level| level & !(1 << slot));
                self.priorities[usize::from(priority)] |= 1 << slot;
            }
            Kind::Branch => {
                simd.branch = next_turn;
                let next = wave.steps.get(wave.log.len() + 1);
                if next.is_some_and(|next| self.trace.jumped(step, next)) {
                    effect.released = now + u64::from(self.machine.taken_branch);
                    effect.cause = Cause::Branch;
                }
            }
            Kind::Wait(wait) => {
                for (counter, count) in wait.iter() {
                    let drained = wave.drained_to(counter, count);
                    if drained > effect.released {
                        let on_lds = matches!(counter, Counter::Ds | Counter::Km);
                        effect.released = drained;
                        effect.cause = if on_lds { Cause::LdsWait } else { Cause::MemoryWait };
                    }
                }
            }
            Kind::Barrier { arrives, waits } => {
                wave.arrivals += u32::from(arrives);
                wave.at_barrier = waits;
                effect.cause = Cause::Barrier;
            }
            Kind::Vector { cycles, .. } => {
                simd.vector = start + u64::from(cycles);
                (effect.released, effect.busy) = (simd.vector, start..simd.vector);
            }
            Kind::Transcendental(cycles) => {
                simd.vector = start + u64::from(self.machine.vector);
                simd.transcendental = start + u64::from(cycles);
                (effect.released, effect.busy) = (simd.vector, start..simd.vector);
            }
            Kind::Matrix(matrix) => {
                simd.vector = start + u64::from(self.machine.turn);
                simd.matrix = start + u64::from(matrix.cycles);
                simd.beside_matrix = start + u64::from(matrix.holds_vector);
                effect.released = start + u64::from(matrix.holds_wave);
                (effect.cause, effect.busy) = (Cause::Matrix, start..simd.matrix);
            }
            Kind::Lds(op) => {
                simd.lds = next_turn;
                let (pair, beside_matrix) = (self.trace.lds.pair_of(wave.simd), simd.matrix > now);
                let cost = self.lds_cost(slot, step, op);
                let service = self.lds.issue(now, pair, cost);
                let slowed = beside_matrix && cost.direction == Direction::Write;
                let extra =
                    if slowed { u64::from(self.machine.lds_write_beside_matrix) } else { 0 };
                effect = Effect {
                    released: service.released + extra,
                    cause: Cause::LdsWrite,
                    busy: service.started..service.served,
                    finished: service.finished,
                };
            }
            Kind::Memory(transfer) => {
                let stores = matches!(transfer, Transfer::Store | Transfer::Exchange);
                simd.memory = now + u64::from(self.machine.memory_issue);
                effect.released = simd.memory;
                let (sectors, bytes, lds_address) = match step.access {
                    Access::Memory { sectors: Range { start, end }, bytes, lds_address } => {
                        (&self.trace.sectors[start as usize..end as usize], bytes, lds_address)
                    }
                    _ => (&[][..], 0, 0),
                };
                let lanes = self.trace.lds.wave_size();
                let request = Request { sectors, workgroup: wave.workgroup, lanes, bytes, stores };
                let served = self.memory.serve(now, &request);
                if transfer == Transfer::LoadToLds {
                    self.fill_lds(now, served.started..served.left, bytes, lds_address);
                }
                (effect.busy, effect.finished) = (served.started..served.left, served.finished);
            }
        }
        effect
    }

    /// Gives the banks the `bytes` of a load that is issued `now`, and has the L1 while `served`. The
    /// tensor mover issues ordinary loads one after another (CDNA5 manual, 10.11.3), so a tile that
    /// is larger than one of those arrives in pieces.
    fn fill_lds(&mut self, now: u64, served: Range<u64>, bytes: u32, lds_address: u32) {
        let widest = 16 * self.trace.lds.wave_size();
        if bytes <= widest {
            return self.fill(&Piece { time: now, bytes, lds_address });
        }
        self.pieces.extend((0..bytes).step_by(widest as usize).map(|done| Piece {
            time: served.start + (served.end - served.start) * u64::from(done) / u64::from(bytes),
            bytes: widest.min(bytes - done),
            lds_address: lds_address.saturating_add(done),
        }));
    }

    fn fill(&mut self, &Piece { time, bytes, lds_address }: &Piece) {
        self.lds.occupy(time, bytes.div_ceil(self.machine.lds_fill_rate), lds_address);
    }

    /// Lets the waves of `workgroup` leave a barrier that all its living waves have reached.
    fn open_barrier(&mut self, workgroup: usize, now: u64) {
        let released = self.turn_at(now + u64::from(self.machine.barrier));
        let size = self.trace.waves.len();
        let waves = &mut self.waves[workgroup * size..][..size];
        let living = waves.iter().filter(|wave| wave.next_step().is_some());
        let Some(passed) = living.map(|wave| wave.arrivals).min() else { return };
        let slots = (workgroup * size..).zip(waves);
        for (slot, wave) in slots.filter(|(_, wave)| wave.at_barrier && wave.arrivals <= passed) {
            (wave.at_barrier, wave.since) = (false, released);
            self.calendar.add(released, 1 << slot);
            if let Some(barrier) = wave.log.last_mut() {
                barrier.released = released;
            }
        }
    }
}
