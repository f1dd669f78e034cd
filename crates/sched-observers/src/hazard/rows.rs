//! Follows the hazards that `gpu-arch` tabulates.

use std::sync::OnceLock;

use gpu_arch::{
    Access, Bank, Evidence, Filler, Generation, Hazard, Kind, Kinds, Opcode, Party, Processor,
    Relation,
};
use isa::Instruction;

use crate::flow::{Cause, Lack, Pause, Sketch, Span, Step, Strictness, Use};

/// One bit for each of a processor's rows.
type RowSet = u64;

fn members(mut rows: RowSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let row = (rows != 0).then(|| rows.trailing_zeros() as usize)?;
        rows &= rows - 1;
        Some(row)
    })
}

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
    /// The rows of each of [`FILLERS`] that has any, with its index.
    by_filler: Vec<(u8, RowSet)>,
    required: RowSet,
    without_operands: RowSet,
    /// The rows that hold only across some other instruction.
    dormant: RowSet,
    /// The rows that hold between operands that are not chained, and between those that are.
    by_chaining: [RowSet; 2],
}

impl Table {
    fn of(processor: Processor) -> &'static Self {
        static TABLES: [OnceLock<Table>; Processor::ALL.len()] = [const { OnceLock::new() }; _];
        TABLES[processor as usize].get_or_init(|| Self::new(processor.hazards().collect()))
    }

    fn new(rows: Vec<&'static Hazard>) -> Self {
        let set = |pick: &dyn Fn(&Hazard) -> bool| {
            (0..).zip(&rows).map(|(row, hazard)| RowSet::from(pick(hazard)) << row).sum()
        };
        let by_filler = (0..).zip(FILLERS.map(|filler| set(&|hazard| hazard.filler == filler)));
        Self {
            producers: Side::new(&rows, |hazard| hazard.producer),
            consumers: Side::new(&rows, |hazard| hazard.consumer),
            by_filler: by_filler.filter(|&(_, rows)| rows != 0).collect(),
            required: set(&|hazard| hazard.evidence != Evidence::Precaution),
            without_operands: set(&|hazard| hazard.relation == Relation::Always),
            dormant: set(&|hazard| hazard.across.is_some()),
            by_chaining: [false, true].map(|chained| set(&|hazard| hazard.relation.holds(chained))),
            rows,
        }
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
}

impl Exposure {
    /// Wait states since the instruction.
    #[inline]
    fn age(&self, now: &Time) -> u32 {
        now[usize::from(self.guarded.filler)].wrapping_sub(self.born)
    }

    #[inline]
    fn is_live(&self, now: &Time) -> bool {
        self.age(now) < self.lifetime.into()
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
    /// An index into [`FILLERS`].
    filler: u8,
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
    now: Time,
    exposures: Vec<Exposure>,
    /// How many exposures there may be before the expired ones are dropped.
    sweep_at: usize,
}

impl RowTracker {
    pub(super) fn new(processor: Processor, strictness: Strictness) -> Self {
        let table = Table::of(processor);
        let cautious = strictness == Strictness::Cautious;
        let obeyed = if cautious { RowSet::MAX } else { table.required };
        let vector_fillers = Kinds::of(&[Kind::Valu]).with(Kind::ToLds, !cautious);
        let spreads_passes = cautious && processor == Processor::Gfx908;
        Self {
            processor,
            table,
            obeyed,
            vector_fillers,
            spreads_passes,
            now: [0; _],
            exposures: Vec::new(),
            sweep_at: 0,
        }
    }

    /// The wait states that a pause and `others` supply, by filler.
    #[inline]
    fn states(&self, pause: &Pause, others: u16) -> Time {
        let waits = match self.processor.generation() {
            _ if pause.wait.is_empty() => 0,
            Generation::Gfx9 => pause.wait.has_counts().into(),
            _ => Instruction::wait(pause.wait).executed_count(self.processor),
        };
        let (nops, idle_valu) = (u32::from(pause.nops), u32::from(pause.idle_valu));
        [waits + u32::from(others) + nops + idle_valu, nops + idle_valu, idle_valu]
    }

    #[inline]
    pub(super) fn causes(&self, step: &Step, mut report: impl FnMut(Cause)) {
        let unconditional = self.table.without_operands;
        for exposure in &self.exposures {
            if (exposure.sketch.meets(step.sketch) || exposure.guarded.rows & unconditional != 0)
                && exposure.is_live(&self.now)
            {
                self.causes_of(exposure, step, &mut report);
            }
        }
    }

    fn causes_of(&self, exposure: &Exposure, step: &Step, mut report: impl FnMut(Cause)) {
        let (table, Guarded { span, opcode, passes, filler, rows, .. }) =
            (self.table, exposure.guarded);
        let mut examine = |rows: RowSet, span: Option<Span>| {
            let rows = if rows == 0 { return } else { rows & table.consumers.of(step.kinds) };
            for hazard in members(rows).map(|row| table.rows[row]) {
                let supplied = self.states(&step.pause, step.fillers)[usize::from(filler)];
                let needed = hazard.wait_states(exposure.reach);
                let elapsed = exposure.age(&self.now) + supplied;
                let missing = u32::from(needed).saturating_sub(elapsed) as u8;
                let lack = match hazard.filler {
                    _ if missing == 0 => continue,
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
            examine(rows, Some(span.intersection(operand.span)));
        }
        examine(rows & table.without_operands, None);
    }

    pub(super) fn pause(&mut self, pause: &Pause) {
        self.elapse(self.states(pause, 0));
    }

    #[inline]
    fn elapse(&mut self, states: Time) {
        self.now = std::array::from_fn(|filler| self.now[filler].wrapping_add(states[filler]));
    }

    #[inline]
    pub(super) fn issue(&mut self, step: &Step, origin: u32) {
        let valu = u32::from(step.kinds.intersects(self.vector_fillers));
        self.elapse([u32::from(step.fillers) + u32::from(step.opcode.is_some()), valu, valu]);
        let Some(opcode) = step.opcode else { return };
        let table = self.table;
        if table.dormant != 0 {
            self.wake(step.kinds);
        }
        let mut longest = step.passes;
        if self.spreads_passes && step.kinds.contains(Kind::Matrix) {
            self.exposures.iter_mut().for_each(|e| e.reach = e.reach.max(step.passes));
            longest = u8::MAX;
        }
        let fitting = table.producers.of(step.kinds) & self.obeyed;
        let mut expose = |span: Span, rows: RowSet| {
            for &(filler, filled) in table.by_filler.iter().filter(|(_, own)| own & rows != 0) {
                let rows = rows & filled;
                let distances = members(rows).map(|row| table.rows[row].wait_states(longest));
                let (rows, dormant) = (rows & !table.dormant, rows & table.dormant);
                self.exposures.push(Exposure {
                    guarded: Guarded { span, rows, dormant, opcode, passes: step.passes, filler },
                    origin,
                    sketch: Sketch::of(span),
                    born: self.now[usize::from(filler)],
                    reach: step.passes,
                    lifetime: distances.fold(0, u8::max),
                });
            }
        };
        for operand in &step.uses {
            let rows = table.producers.of_operand(operand) & fitting;
            if rows != 0 {
                expose(operand.span, rows);
            }
        }
        if table.without_operands & fitting != 0 {
            expose(Span::default(), table.without_operands & fitting);
        }
        if self.exposures.len() > self.sweep_at {
            self.exposures.retain(|exposure| exposure.is_live(&self.now));
            self.sweep_at = self.exposures.len() * 3 / 2 + 2;
        }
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
        for exposure in other.exposures.iter().filter(|exposure| exposure.is_live(&other.now)) {
            let (age, now) = (exposure.age(&other.now), self.now);
            let aged = |age: u32, reach: u8| {
                let born = now[usize::from(exposure.guarded.filler)].wrapping_sub(age);
                Exposure { born, reach, ..*exposure }
            };
            // Of equal exposures, the last is the youngest.
            let equal = |own: &&mut Exposure| own.guarded == exposure.guarded && own.is_live(&now);
            match self.exposures.iter_mut().rfind(equal) {
                Some(own) if own.age(&now) <= age && own.reach >= exposure.reach => continue,
                Some(own) => *own = aged(own.age(&now).min(age), own.reach.max(exposure.reach)),
                None => self.exposures.push(aged(age, exposure.reach)),
            }
            changed = true;
        }
        changed
    }
}
