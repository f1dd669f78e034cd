//! Wait states between the instructions that a wave really executes.

use gpu_arch::{
    Access, Bank, Evidence, Filler, Hazard, Kind, Kinds, MatrixKind, Opcode, OpcodeFlags,
    OperandName, Relation, Role,
};
use isa::{Register, RegisterKind};
use smallvec::SmallVec;

use crate::{operands::Operands, registers::lanes_of as rows_of};

/// One use of a run of registers, and the rows in which it can be the earlier or the later operand.
#[derive(Clone, Copy)]
struct Use {
    register: Register,
    hardware: bool,
    produces: u64,
    consumes: u64,
}

/// What the hazard rows see of one instruction. Masks have a bit for each row.
pub(crate) struct Profile {
    opcode: Opcode,
    passes: u8,
    uses: SmallVec<[Use; 4]>,
    produces: u64,
    consumes: u64,
    /// Coarse sets of the registers through which it produces and consumes, to dismiss most pairs.
    produced: u128,
    consumed: u128,
    /// Rows that hold only across an instruction like this one.
    crosses: u64,
    /// The wait states that it supplies, for each kind of filler.
    fills: [u32; 3],
    /// How long it matters as a producer, for each kind of filler.
    reach: [u32; 3],
    /// For an MFMA, the unit that it holds for its passes.
    unit: Option<Kind>,
    /// A bit for each half of EXEC that it writes.
    exec_halves: u8,
    is_scalar: bool,
}

/// One processor's rows.
pub(crate) struct Rules {
    rows: Vec<&'static Hazard>,
    /// Rows that hold whatever the operands, and rows that need an instruction between the two.
    always: u64,
    conditional: u64,
}

fn clock(filler: Filler) -> usize {
    match filler {
        Filler::AnyInstruction => 0,
        Filler::VectorAlu => 1,
        Filler::WorkingVectorAlu => 2,
        other => unreachable!("no clock counts {other:?}"),
    }
}

fn bank(register: Register) -> Option<(Bank, Register)> {
    let bank = match register.kind() {
        RegisterKind::Vector => Bank::Vgpr,
        RegisterKind::Accumulator => Bank::Agpr,
        _ if register == Register::VCCZ => return Some((Bank::ZeroFlag, Register::VCC)),
        _ if register == Register::EXECZ => return Some((Bank::ZeroFlag, Register::EXEC)),
        _ if register.overlaps(Register::VCC) => Bank::Vcc,
        _ if register.overlaps(Register::EXEC) => Bank::Exec,
        _ if register == Register::M0 => Bank::M0,
        _ if register.is_read_only() || register == Register::NULL => return None,
        _ => Bank::Sgpr,
    };
    Some((bank, register))
}

impl Rules {
    pub(crate) fn new(processor: gpu_arch::Processor) -> Self {
        let rows = processor.hazards().filter(|row| row.evidence != Evidence::Precaution).collect();
        let mut rules = Self { rows, always: 0, conditional: 0 };
        rules.always = rules.select(u64::MAX, |row| row.relation == Relation::Always);
        rules.conditional = rules.select(u64::MAX, |row| row.across.is_some());
        rules
    }

    fn select(&self, among: u64, fits: impl Fn(&Hazard) -> bool) -> u64 {
        let rows = rows_of(among).take_while(|&row| row < self.rows.len());
        rows.filter(|&row| fits(self.rows[row])).fold(0, |mask, row| mask | 1 << row)
    }

    /// The profile of an instruction, given as one or both halves.
    pub(crate) fn profile(&self, halves: &[Operands]) -> Profile {
        let first = &halves[0];
        let (opcode, modifier) = (first.opcode, |key| first.modifier(key));
        let sgpr_offset = first.named(OperandName::Offset).and_then(|offset| offset.scalar());
        let kinds: Kinds = opcode.hazard_kinds(modifier, sgpr_offset.is_some());
        let as_producer = self.select(u64::MAX, |row| row.producer.fits(kinds));
        let as_consumer = self.select(u64::MAX, |row| row.consumer.fits(kinds));
        let mut uses = SmallVec::<[Use; 4]>::new();
        let mut exec_halves = 0;
        let mut add = |access, found: Option<(Bank, Register)>| {
            let Some((bank, register)) = found else { return };
            if access == Access::Write && bank == Bank::Exec {
                exec_halves |= u8::from(register.overlaps(Register::EXEC_LO))
                    | u8::from(register.overlaps(Register::EXEC_HI)) << 1;
            }
            let produces = self.select(as_producer, |row| row.producer.fits_operand(access, bank));
            let consumes = self.select(as_consumer, |row| row.consumer.fits_operand(access, bank));
            if produces | consumes != 0 {
                uses.push(Use { register, hardware: bank == Bank::Hardware, produces, consumes });
            }
        };
        for half in halves {
            for located in &half.all {
                let found = located.register.and_then(bank);
                if located.info.role != Role::Src {
                    add(Access::Write, found);
                }
                if let Some(access) = half.opcode.read_access(located.info) {
                    add(access, found);
                }
                if kinds.contains(Kind::Dpp) && located.info.name == OperandName::Src0 {
                    add(Access::Permuted, found);
                }
            }
            half.implicit(false).for_each(|register| add(Access::Implicit, bank(register)));
            half.implicit(true).for_each(|register| add(Access::Write, bank(register)));
        }
        for (kind, access) in [(Kind::SetReg, Access::Write), (Kind::GetReg, Access::Read)] {
            if let Some(id) = first.immediate().filter(|_| kinds.contains(kind)) {
                add(access, Some((Bank::Hardware, Register::sgpr(id & 63, 1))));
            }
        }
        if let Some((id, access)) = opcode.implicit_hardware_register() {
            add(access, Some((Bank::Hardware, Register::sgpr(id.into(), 1))));
        }
        let produces = uses.iter().fold(as_producer & self.always, |all, used| all | used.produces);
        let consumes = uses.iter().fold(as_consumer & self.always, |all, used| all | used.consumes);
        let passes = opcode.passes(modifier);
        let mut reach = [0; 3];
        for row in rows_of(produces).map(|row| self.rows[row]) {
            reach[clock(row.filler)] = reach[clock(row.filler)].max(row.wait_states(passes).into());
        }
        let valu = opcode.class().is_vector_alu() || kinds.contains(Kind::ToLds);
        let nop = opcode.is(OpcodeFlags::NOP);
        let fills = [first.instruction.nop_count().max(1), valu.into(), (valu && !nop).into()];
        let crosses = self
            .select(self.conditional, |row| row.across.is_some_and(|kind| kinds.contains(kind)));
        let coarse = |rows: fn(&Use) -> u64| {
            let indices =
                uses.iter().filter(|used| rows(used) != 0).flat_map(|used| used.register.indices());
            indices.fold(0, |set, index| set | 1 << (index / 2 % 128))
        };
        let (produced, consumed) = (coarse(|used| used.produces), coarse(|used| used.consumes));
        let is_mfma = opcode.processor().matrix_unit().kind == MatrixKind::Mfma;
        let units = [Kind::Xdl, Kind::Sgemm, Kind::Dgemm];
        Profile {
            unit: units.into_iter().find(|&unit| is_mfma && kinds.contains(unit)),
            exec_halves,
            is_scalar: kinds.contains(Kind::Salu),
            opcode,
            passes,
            uses,
            produces,
            consumes,
            produced,
            consumed,
            crosses,
            fills,
            reach,
        }
    }
}

/// A producer that later instructions may still be too close to.
struct Open<'k> {
    profile: &'k Profile,
    op: u32,
    elapsed: [u32; 3],
    /// The rows that apply, which grow as instructions of their `across` kind pass.
    rows: u64,
    /// The unit of the latest MFMA from it on, and the wait states after it at which that is free.
    unit: Option<Kind>,
    unit_free_at: u32,
    /// The halves of EXEC that it wrote, and that no scalar instruction has written since.
    exec_halves: u8,
}

/// Two instructions that were too close.
pub(crate) struct TooClose {
    pub producer: u32,
    pub rule: &'static Hazard,
    pub needed: u32,
    pub found: u32,
}

impl TooClose {
    /// Errors come first, and then those that lack most.
    fn rank(&self) -> impl Ord + use<> {
        (self.rule.evidence.grade(), std::cmp::Reverse(self.needed - self.found))
    }
}

/// One wave's recent producers, oldest first.
#[derive(Default)]
pub(crate) struct Window<'k>(Vec<Open<'k>>);

impl<'k> Window<'k> {
    /// Takes in the next instruction, and returns the gravest rule that it breaks.
    #[inline]
    pub(crate) fn step(
        &mut self,
        rules: &Rules,
        profile: &'k Profile,
        op: u32,
    ) -> Option<TooClose> {
        let mut worst: Option<TooClose> = None;
        self.0.retain_mut(|open| {
            let rows = open.rows & profile.consumes;
            let issues_at = if open.unit == profile.unit { open.unit_free_at } else { 0 };
            if rows & rules.always != 0
                || rows != 0 && open.profile.produced & profile.consumed != 0
            {
                for row in rows_of(rows & related(rules, open, profile)) {
                    let rule = rules.rows[row];
                    let needed = u32::from(rule.wait_states(open.profile.passes));
                    let found = open.elapsed[clock(rule.filler)];
                    // A stall counts only behind an MFMA that lies between the two.
                    if found < needed && issues_at < needed.max(open.profile.passes.into()) {
                        let breach = TooClose { producer: open.op, rule, needed, found };
                        if worst.as_ref().is_none_or(|worst| breach.rank() < worst.rank()) {
                            worst = Some(breach);
                        }
                    }
                }
            }
            if profile.unit.is_some() {
                open.elapsed[0] = open.elapsed[0].max(issues_at);
                open.unit = profile.unit;
                open.unit_free_at = open.elapsed[0] + u32::from(profile.passes);
            }
            if profile.is_scalar {
                open.exec_halves &= !profile.exec_halves;
            }
            open.rows |= open.profile.produces & profile.crosses;
            open.elapsed = std::array::from_fn(|i| open.elapsed[i] + profile.fills[i]);
            (0..3).any(|i| open.elapsed[i] < open.profile.reach[i])
        });
        if profile.produces != 0 {
            // An earlier execution of the same instruction is further from everything to come.
            self.0.retain(|open| open.op != op);
            self.0.push(Open {
                profile,
                op,
                elapsed: [0; 3],
                rows: profile.produces & !rules.conditional,
                unit: profile.unit,
                unit_free_at: profile.unit.map_or(0, |_| profile.passes.saturating_sub(1).into()),
                exec_halves: profile.exec_halves,
            });
        }
        worst
    }
}

/// The rows whose condition on the operands holds between the two.
fn related(rules: &Rules, open: &Open, consumer: &Profile) -> u64 {
    let producer = open.profile;
    let exec_is_replaced = producer.exec_halves != 0 && open.exec_halves == 0;
    let alike = producer.opcode == consumer.opcode && producer.passes == consumer.passes;
    let mut related = if exec_is_replaced { 0 } else { rules.always };
    for earlier in producer.uses.iter().filter(|earlier| earlier.produces & consumer.consumes != 0)
    {
        for later in &consumer.uses {
            let rows = earlier.produces & later.consumes;
            if rows != 0
                && earlier.register.overlaps(later.register)
                && earlier.hardware == later.hardware
                && !(exec_is_replaced && earlier.register.overlaps(Register::EXEC))
            {
                let chained = alike && earlier.register == later.register;
                related |= rules.select(rows, |row| row.relation.holds(chained));
            }
        }
    }
    related
}
