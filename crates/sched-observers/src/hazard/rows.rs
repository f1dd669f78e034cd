//! Follows the hazards that `gpu-arch` tabulates.

use std::sync::OnceLock;

use gpu_arch::{
    Access, Bank, Filler, Generation, Hazard, Kind, Kinds, Opcode, Party, Processor, Relation,
};
use isa::Instruction;

use crate::flow::{Cause, Lack, Pause, Span, Step, Strictness, Use};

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
    by_filler: [RowSet; FILLERS.len()],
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
        Self {
            producers: Side::new(&rows, |hazard| hazard.producer),
            consumers: Side::new(&rows, |hazard| hazard.consumer),
            by_filler: FILLERS.map(|filler| set(&|hazard| hazard.filler == filler)),
            required: set(&|hazard| !hazard.precaution),
            without_operands: set(&|hazard| hazard.relation == Relation::Always),
            dormant: set(&|hazard| hazard.across.is_some()),
            by_chaining: [false, true].map(|chained| set(&|hazard| hazard.relation.holds(chained))),
            rows,
        }
    }
}

/// An operand of a recent instruction that some rows still guard.
#[derive(Clone, Copy, Debug)]
struct Exposure {
    guarded: Guarded,
    origin: u32,
    /// Wait states since the instruction.
    age: u8,
    /// The passes that select its distances.
    reach: u8,
    /// The age at which its last row ends.
    lifetime: u8,
}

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
    exposures: Vec<Exposure>,
}

impl RowTracker {
    pub(super) fn new(processor: Processor, strictness: Strictness) -> Self {
        let table = Table::of(processor);
        let cautious = strictness == Strictness::Cautious;
        let obeyed = if cautious { RowSet::MAX } else { table.required };
        let vector_fillers = Kinds::of(&[Kind::Valu]).with(Kind::ToLds, !cautious);
        let spreads_passes = cautious && processor == Processor::Gfx908;
        Self { processor, table, obeyed, vector_fillers, spreads_passes, exposures: Vec::new() }
    }

    /// The wait states that a pause and `others` supply, by filler.
    #[inline]
    fn states(&self, pause: &Pause, others: u16) -> [u32; FILLERS.len()] {
        let waits = match self.processor.generation() {
            _ if pause.wait.is_empty() => 0,
            Generation::Gfx9 => pause.wait.iter().next().is_some().into(),
            _ => Instruction::wait(pause.wait).executed_count(self.processor),
        };
        let (nops, idle_valu) = (u32::from(pause.nops), u32::from(pause.idle_valu));
        [waits + u32::from(others) + nops + idle_valu, nops + idle_valu, idle_valu]
    }

    #[inline]
    pub(super) fn causes(&self, step: &Step, mut report: impl FnMut(Cause)) {
        let table = self.table;
        let fitting = table.consumers.of(step.kinds);
        if fitting == 0 || self.exposures.is_empty() {
            return;
        }
        let supplied = self.states(&step.pause, step.fillers);
        let mut examine = |exposure: &Exposure, rows: RowSet, span: Option<Span>| {
            let elapsed = u32::from(exposure.age) + supplied[usize::from(exposure.guarded.filler)];
            for hazard in members(rows).map(|row| table.rows[row]) {
                let needed = hazard.wait_states(exposure.reach);
                let missing = u32::from(needed).saturating_sub(elapsed) as u8;
                let lack = match hazard.filler {
                    _ if missing == 0 => continue,
                    Filler::WorkingVectorAlu => Lack::IdleValu(hazard),
                    _ => Lack::States { hazard, needed, missing },
                };
                report(Cause { origin: exposure.origin, span, lack });
            }
        };
        for operand in &step.uses {
            let rows = fitting & table.consumers.of_operand(operand);
            if rows == 0 {
                continue;
            }
            for exposure in self.exposures.iter().filter(|e| e.guarded.span.overlaps(operand.span))
            {
                let Guarded { span, opcode, passes, .. } = exposure.guarded;
                let chained =
                    span == operand.span && Some(opcode) == step.opcode && passes == step.passes;
                let rows = rows & exposure.guarded.rows & table.by_chaining[usize::from(chained)];
                examine(exposure, rows, Some(span.intersection(operand.span)));
            }
        }
        let rows = fitting & table.without_operands;
        if rows != 0 {
            self.exposures.iter().for_each(|e| examine(e, rows & e.guarded.rows, None));
        }
    }

    pub(super) fn pause(&mut self, pause: &Pause) {
        self.elapse(self.states(pause, 0));
    }

    #[inline]
    fn elapse(&mut self, states: [u32; FILLERS.len()]) {
        self.exposures.retain_mut(|exposure| {
            let age = u32::from(exposure.age) + states[usize::from(exposure.guarded.filler)];
            exposure.age = age as u8;
            age < exposure.lifetime.into()
        });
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
        if fitting == 0 {
            return;
        }
        let operands = step.uses.iter().map(|o| (o.span, table.producers.of_operand(o)));
        for (span, rows) in operands.chain([(Span::default(), table.without_operands)]) {
            let rows = rows & fitting;
            for filler in (0..FILLERS.len()).filter(|&filler| rows & table.by_filler[filler] != 0) {
                let rows = rows & table.by_filler[filler];
                let distances = members(rows).map(|row| table.rows[row].wait_states(longest));
                let guarded = Guarded {
                    span,
                    rows: rows & !table.dormant,
                    dormant: rows & table.dormant,
                    opcode,
                    passes: step.passes,
                    filler: filler as u8,
                };
                let lifetime = distances.max().unwrap_or(0);
                self.exposures.push(Exposure {
                    guarded,
                    origin,
                    age: 0,
                    reach: step.passes,
                    lifetime,
                });
            }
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
        for exposure in &other.exposures {
            // Of equal exposures, the last is the youngest.
            match self.exposures.iter_mut().rfind(|own| own.guarded == exposure.guarded) {
                Some(own) if own.age <= exposure.age && own.reach >= exposure.reach => continue,
                Some(own) => {
                    let (age, reach) = (own.age.min(exposure.age), own.reach.max(exposure.reach));
                    *own = Exposure { age, reach, ..*exposure };
                }
                None => self.exposures.push(*exposure),
            }
            changed = true;
        }
        changed
    }
}
