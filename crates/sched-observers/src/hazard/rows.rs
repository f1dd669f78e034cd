//! Follows the hazards that `gpu-arch` tabulates.

use std::sync::OnceLock;

use gpu_arch::{
    Access, Bank, Evidence, Filler, Hazard, Kind, Kinds, MatrixKind, Opcode, OpcodeFlags, Party,
    Processor, Relation,
};
use isa::Instruction;

use crate::flow::{Cause, Lack, Pause, Sketch, Span, Step, Strictness, Use};

/// No row asks for more wait states.
const MAX_DISTANCE: usize = 32;

/// One bit for each of a processor's rows.
type RowSet = u64;

fn members(mut rows: RowSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let row = (rows != 0).then(|| rows.trailing_zeros() as usize)?;
        rows &= rows - 1;
        Some(row)
    })
}

/// Each has a clock of its own, at its index here.
const FILLERS: [Filler; 3] = [Filler::AnyInstruction, Filler::VectorAlu, Filler::WorkingVectorAlu];

/// For the producers or the consumers of all rows, which rows each trait of an instruction allows.
#[derive(Debug)]
struct Side {
    by_kind: [(RowSet, RowSet); Kind::ALL.len()],
    by_operand: [[RowSet; Bank::ALL.len()]; Access::ALL.len()],
}

impl Side {
    fn new(rows: &[&'static Hazard], party: fn(&Hazard) -> Party) -> Self {
        let mut side = Self { by_kind: [(0, 0); _], by_operand: Default::default() };
        for (bit, party) in (0..).zip(rows).map(|(row, hazard)| (1 << row, party(hazard))) {
            party.kinds.iter().for_each(|kind| side.by_kind[kind as usize].0 |= bit);
            party.except.iter().for_each(|kind| side.by_kind[kind as usize].1 |= bit);
            for &access in party.accesses {
                let by_bank = &mut side.by_operand[access as usize];
                party.banks.iter().for_each(|&bank| by_bank[bank as usize] |= bit);
            }
        }
        side
    }

    #[inline]
    fn of(&self, kinds: Kinds) -> RowSet {
        let sets = kinds.iter().map(|kind| self.by_kind[kind as usize]);
        let (fitting, excepted) = sets.fold((0, 0), |all, set| (all.0 | set.0, all.1 | set.1));
        fitting & !excepted
    }

    #[inline]
    fn of_operand(&self, operand: &Use) -> RowSet {
        self.by_operand[operand.access as usize][operand.bank as usize]
    }
}

/// A processor's rows, turned into sets so that matching takes a few bitwise operations.
#[derive(Debug)]
struct Table {
    rows: Vec<&'static Hazard>,
    producers: Side,
    consumers: Side,
    /// The filler of each row, and the rows of each filler.
    fillers: [Filler; RowSet::BITS as usize],
    by_filler: [RowSet; FILLERS.len()],
    required: RowSet,
    without_operands: RowSet,
    /// The rows that hold only across some other instruction.
    dormant: RowSet,
    /// The rows that hold between operands that are not chained, and between those that are.
    by_chaining: [RowSet; 2],
    /// For producers of 2, 4, 8 and 16 passes, the rows that last longer than each distance.
    longer: [[RowSet; MAX_DISTANCE]; 4],
}

impl Table {
    fn of(processor: Processor) -> &'static Self {
        static TABLES: [OnceLock<Box<Table>>; Processor::ALL.len()] =
            [const { OnceLock::new() }; _];
        TABLES[processor as usize].get_or_init(|| Self::new(processor.hazards().collect()).into())
    }

    fn new(rows: Vec<&'static Hazard>) -> Self {
        let set = |pick: &dyn Fn(&Hazard) -> bool| {
            (0..).zip(&rows).map(|(row, hazard)| RowSet::from(pick(hazard)) << row).sum()
        };
        let filler = |row: usize| rows.get(row).map_or(FILLERS[0], |hazard| hazard.filler);
        let longer = [2, 4, 8, 16].map(|passes| {
            let mut longer = [0; MAX_DISTANCE];
            for (row, hazard) in rows.iter().enumerate() {
                let within = &mut longer[..hazard.wait_states(passes).into()];
                within.iter_mut().for_each(|rows| *rows |= 1 << row);
            }
            longer
        });
        Self {
            longer,
            producers: Side::new(&rows, |hazard| hazard.producer),
            consumers: Side::new(&rows, |hazard| hazard.consumer),
            fillers: std::array::from_fn(filler),
            by_filler: FILLERS.map(|filler| set(&|hazard| hazard.filler == filler)),
            required: set(&|hazard| hazard.evidence != Evidence::Precaution),
            without_operands: set(&|hazard| hazard.relation == Relation::Always),
            dormant: set(&|hazard| hazard.across.is_some()),
            by_chaining: [false, true].map(|chained| set(&|hazard| hazard.relation.holds(chained))),
            rows,
        }
    }

    /// The longest distance of `rows` after a producer of `passes`.
    #[inline]
    fn longest(&self, rows: RowSet, passes: u8) -> u8 {
        let class = (passes.clamp(2, 16) - 1).ilog2() as usize;
        self.longer[class].iter().take_while(|&longer| longer & rows != 0).count() as u8
    }
}

/// An operand of a recent instruction that some rows guard, unless it has expired.
#[derive(Clone, Copy, Debug)]
struct Exposure {
    guarded: Guarded,
    origin: u32,
    /// Of its span.
    sketch: Sketch,
    /// The time of its filler just after the instruction.
    born: u32,
    /// The passes that select its distances.
    reach: u8,
    /// The age at which its last row ends.
    lifetime: u8,
    pipe: Option<Pipe>,
}

/// The matrix unit that an exposure's instruction, or the last MFMA since, holds.
///
/// An MFMA cannot issue until the one before it has had its passes. So after three MFMAs of four
/// passes each, the first is eight wait states old, and not two.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pipe {
    unit: Kind,
    /// The exposure's age when the unit is free.
    free_at: u8,
}

/// The unit that an MFMA runs on.
fn matrix_unit(kinds: Kinds) -> Option<Kind> {
    [Kind::Xdl, Kind::Sgemm, Kind::Dgemm].into_iter().find(|&unit| kinds.contains(unit))
}

impl Exposure {
    /// Wait states since the instruction.
    #[inline]
    fn age(&self, now: &Time) -> u32 {
        now[self.guarded.filler as usize].wrapping_sub(self.born)
    }

    #[inline]
    fn is_live(&self, now: &Time) -> bool {
        self.age(now) < self.lifetime.into()
    }

    /// The least age at which an instruction of these kinds can issue.
    fn stalls_until(&self, kinds: Kinds) -> u8 {
        self.pipe.filter(|pipe| kinds.contains(pipe.unit)).map_or(0, |pipe| pipe.free_at)
    }
}

/// Wait states, by filler.
type Time = [u32; FILLERS.len()];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Guarded {
    span: Span,
    rows: RowSet,
    dormant: RowSet,
    opcode: Opcode,
    passes: u8,
    filler: Filler,
}

#[derive(Clone, Debug)]
pub(super) struct RowTracker {
    processor: Processor,
    table: &'static Table,
    obeyed: RowSet,
    /// The kinds that count as [`Filler::VectorAlu`].
    vector_fillers: Kinds,
    /// On gfx908, LLVM 22 measures an MFMA's hazards by the longest MFMA from it on.
    spreads_passes: bool,
    /// Whether an MFMA counts for the time that it holds its [`Pipe`]. LLVM counts it once.
    counts_passes: bool,
    replaces_exec: bool,
    now: Time,
    exposures: Vec<Exposure>,
    /// At least the rows of `exposures`, dormant ones included.
    exposed: RowSet,
    /// How many exposures there may be before the expired ones are dropped.
    sweep_at: usize,
}

impl RowTracker {
    pub(super) fn new(processor: Processor, strictness: Strictness) -> Self {
        let table = Table::of(processor);
        let cautious = strictness == Strictness::Cautious;
        let obeyed = if cautious { RowSet::MAX } else { table.required };
        let vector_fillers = Kinds::of(&[Kind::Valu]).with(Kind::ToLds, !cautious);
        let spreads_passes = cautious && processor.hazard_traits().llvm_spreads_passes;
        Self {
            processor,
            table,
            obeyed,
            vector_fillers,
            spreads_passes,
            counts_passes: !cautious && processor.matrix_unit().kind == MatrixKind::Mfma,
            replaces_exec: !cautious,
            now: [0; _],
            exposures: Vec::new(),
            exposed: 0,
            sweep_at: 0,
        }
    }

    /// Sets whether a scalar write of EXEC ends the hazards on it.
    pub(super) fn set_replaces_exec(&mut self, replaces: bool) {
        self.replaces_exec = replaces;
    }

    /// The wait states that a pause and `others` supply, by filler.
    #[inline]
    fn states(&self, pause: &Pause, others: u16) -> Time {
        let waits = match self.processor.wait_instructions() {
            _ if pause.wait.is_empty() => 0,
            [_] => pause.wait.has_counts().into(),
            _ => Instruction::wait(pause.wait).executed_count(self.processor),
        };
        let (nops, idle_valu) = (u32::from(pause.nops), u32::from(pause.idle_valu));
        [waits + u32::from(others) + nops + idle_valu, nops + idle_valu, idle_valu]
    }

    #[inline]
    pub(super) fn causes(&self, step: &Step, mut report: impl FnMut(Cause)) {
        let consumed = self.table.consumers.of(step.kinds);
        if self.exposed & consumed == 0 {
            return;
        }
        let is_unconditional = self.exposed & consumed & self.table.without_operands != 0;
        for exposure in &self.exposures {
            if is_unconditional || exposure.sketch.meets(step.sketch) {
                let rows = exposure.guarded.rows & consumed;
                if rows != 0 && exposure.is_live(&self.now) {
                    self.causes_of(exposure, rows, step, &mut report);
                }
            }
        }
    }

    /// Reports what `step` lacks by those `rows` of `exposure` that name its kind as a consumer.
    fn causes_of(
        &self,
        exposure: &Exposure,
        rows: RowSet,
        step: &Step,
        mut report: impl FnMut(Cause),
    ) {
        let (table, Guarded { span, opcode, passes, filler, .. }) = (self.table, exposure.guarded);
        let mut examine = |rows: RowSet, span: Option<Span>| {
            for hazard in members(rows).map(|row| table.rows[row]) {
                let supplied = self.states(&step.pause, step.fillers)[filler as usize];
                let needed = hazard.wait_states(exposure.reach);
                let elapsed = exposure.age(&self.now) + supplied;
                let missing = u32::from(needed).saturating_sub(elapsed) as u8;
                // The rows already allow for the stall behind the producer itself.
                let is_stalled = exposure.stalls_until(step.kinds) >= needed.max(passes);
                let lack = match hazard.filler {
                    _ if missing == 0 || is_stalled => continue,
                    Filler::WorkingVectorAlu => Lack::IdleValu(hazard),
                    _ => Lack::States { hazard, needed, missing },
                };
                report(Cause { origin: exposure.origin, span, lack });
            }
        };
        for operand in step.uses.iter().filter(|operand| span.overlaps(operand.span)) {
            let chained =
                span == operand.span && Some(opcode) == step.opcode && passes == step.passes;
            let related = table.by_chaining[usize::from(chained)];
            let rows = rows & table.consumers.of_operand(operand) & related;
            if rows != 0 {
                examine(rows, Some(span.intersection(operand.span)));
            }
        }
        if rows & table.without_operands != 0 {
            examine(rows & table.without_operands, None);
        }
    }

    pub(super) fn pause(&mut self, pause: &Pause) {
        self.elapse(self.states(pause, 0));
    }

    #[inline]
    fn elapse(&mut self, states: Time) {
        self.now = std::array::from_fn(|filler| self.now[filler].wrapping_add(states[filler]));
    }

    #[inline(always)]
    pub(super) fn issue(&mut self, step: &Step, origin: u32) {
        let valu = u32::from(step.kinds.intersects(self.vector_fillers));
        self.elapse([u32::from(step.fillers) + u32::from(step.opcode.is_some()), valu, valu]);
        if step.opcode.is_none() {
            return;
        }
        let table = self.table;
        let only_ages = !(self.counts_passes || self.replaces_exec || self.spreads_passes)
            && table.dormant == 0;
        let pipe = if only_ages { None } else { self.change_exposures(step) };
        let fitting = table.producers.of(step.kinds) & self.obeyed;
        for operand in &step.uses {
            let rows = table.producers.of_operand(operand) & fitting;
            if rows != 0 {
                self.expose(step, origin, pipe, operand.span, rows);
            }
        }
        if table.without_operands & fitting != 0 {
            self.expose(step, origin, pipe, Span::default(), table.without_operands & fitting);
        }
    }

    /// Does to the exposures what `step` does beside ageing them. Returns the pipe that it holds.
    #[inline(never)]
    fn change_exposures(&mut self, step: &Step) -> Option<Pipe> {
        if self.table.dormant != 0 {
            self.wake(step.kinds);
        }
        let unit = if self.counts_passes { matrix_unit(step.kinds) } else { None };
        let pipe = unit.map(|unit| self.hold_pipe(unit, step));
        if self.replaces_exec && step.kinds.contains(Kind::Salu) {
            let written = step.uses.iter().filter(|used| used.writes() && used.bank == Bank::Exec);
            written.for_each(|used| self.replace_exec(used.span));
        }
        if self.spreads_passes && step.kinds.contains(Kind::Matrix) {
            self.exposures.iter_mut().for_each(|e| e.reach = e.reach.max(step.passes));
        }
        pipe
    }

    /// Records that `rows` guard `span` after `step`.
    #[inline(always)]
    fn expose(&mut self, step: &Step, origin: u32, pipe: Option<Pipe>, span: Span, rows: RowSet) {
        let (table, passes) = (self.table, step.passes);
        let Some(opcode) = step.opcode else { return };
        if self.exposures.len() > self.sweep_at {
            self.sweep();
        }
        self.exposed |= rows;
        let may_grow = self.spreads_passes && step.kinds.contains(Kind::Matrix);
        let mut left = rows;
        while left != 0 {
            let filler = table.fillers[left.trailing_zeros() as usize];
            let rows = left & table.by_filler[filler as usize];
            left ^= rows;
            let lifetime = table.longest(rows, if may_grow { u8::MAX } else { passes });
            let (rows, dormant) = (rows & !table.dormant, rows & table.dormant);
            self.exposures.push(Exposure {
                guarded: Guarded { span, rows, dormant, opcode, passes, filler },
                origin,
                sketch: Sketch::of(span),
                born: self.now[filler as usize],
                reach: passes,
                lifetime,
                pipe,
            });
        }
    }

    /// Drops the exposures that have expired.
    #[inline(never)]
    fn sweep(&mut self) {
        self.exposed = 0;
        self.exposures.retain(|exposure| {
            let is_live = exposure.is_live(&self.now);
            if is_live {
                self.exposed |= exposure.guarded.rows | exposure.guarded.dormant;
            }
            is_live
        });
        self.sweep_at = self.exposures.len() * 3 / 2 + 6;
    }

    /// Ages the exposures by the stall of an MFMA that has just issued. Returns its own pipe.
    fn hold_pipe(&mut self, unit: Kind, step: &Step) -> Pipe {
        for exposure in self.exposures.iter_mut().filter(|exposure| exposure.is_live(&self.now)) {
            let age = exposure.age(&self.now) as u8;
            let issued_at = exposure.stalls_until(step.kinds).max(age - 1);
            exposure.born = self.now[0].wrapping_sub(u32::from(issued_at) + 1);
            exposure.pipe = Some(Pipe { unit, free_at: issued_at + step.passes });
        }
        Pipe { unit, free_at: step.passes.saturating_sub(1) }
    }

    /// Ends the hazards on the part of EXEC that a scalar instruction writes.
    fn replace_exec(&mut self, written: Span) {
        let is_whole =
            u32::from(written.end - written.start) * 32 >= self.processor.limits().wave_size;
        self.exposures.retain_mut(|Exposure { guarded: Guarded { span, opcode, .. }, .. }| {
            if *span == Span::default() {
                return !(is_whole && opcode.is(OpcodeFlags::CMPX));
            }
            if span.overlaps(written) && written.start <= span.start {
                span.start = written.end;
            } else if span.overlaps(written) {
                span.end = written.start;
            }
            span.start < span.end
        });
    }

    /// Arms the rows that hold across an instruction of these kinds.
    fn wake(&mut self, kinds: Kinds) {
        let rows = &self.table.rows;
        let woken = members(self.table.dormant)
            .filter(|&row| rows[row].across.is_some_and(|kind| kinds.contains(kind)))
            .fold(0, |woken, row| woken | 1 << row);
        if woken != 0 {
            self.exposures.iter_mut().for_each(|e| e.guarded.rows |= e.guarded.dormant & woken);
        }
    }

    pub(super) fn join(&mut self, other: &Self) -> bool {
        let mut changed = false;
        self.exposed |= other.exposed;
        for exposure in other.exposures.iter().filter(|exposure| exposure.is_live(&other.now)) {
            let (age, now) = (exposure.age(&other.now), self.now);
            let aged = |age: u32, reach: u8, pipe: Option<Pipe>| {
                let born = now[exposure.guarded.filler as usize].wrapping_sub(age);
                Exposure { born, reach, pipe, ..*exposure }
            };
            // Of equal exposures, the last is the youngest.
            let equal = |own: &&mut Exposure| own.guarded == exposure.guarded && own.is_live(&now);
            let Some(own) = self.exposures.iter_mut().rfind(equal) else {
                self.exposures.push(aged(age, exposure.reach, exposure.pipe));
                changed = true;
                continue;
            };
            let pipes = own.pipe.zip(exposure.pipe).filter(|(own, other)| own.unit == other.unit);
            let pipe =
                pipes.map(|(own, other)| if own.free_at <= other.free_at { own } else { other });
            if own.age(&now) <= age && own.reach >= exposure.reach && own.pipe == pipe {
                continue;
            }
            *own = aged(own.age(&now).min(age), own.reach.max(exposure.reach), pipe);
            changed = true;
        }
        changed
    }
}
