//! An instruction, reduced to what waits and hazards depend on.

use gpu_arch::{
    Access, Bank, Counter, Event, Kind, Kinds, Modifier, Opcode, OpcodeClass, OpcodeFlags,
    OperandName, Processor,
};
use isa::{Instruction, Operand, Register, Value, WaitCount};
use smallvec::SmallVec;

use super::{
    Pause, Sketch, Span,
    traits::{Row, Traits},
};
use crate::vgpr_indexing::with_whole_numbers;

/// No instruction that a kernel is full of has more uses.
const USUAL_USES: usize = 8;

const EARLY_M0: Kinds = Kinds::of(&[Kind::EarlyM0Reader, Kind::ToLds]);
const UNUSUAL_USES: Kinds =
    Kinds::of(&[Kind::Dpp, Kind::EarlyM0Reader, Kind::ToLds, Kind::SetReg, Kind::GetReg]);
const HARDWARE_ACCESS: Kinds = Kinds::of(&[Kind::SetReg, Kind::GetReg]);

/// One use of a run of registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub(crate) span: Span,
    pub(crate) access: Access,
    pub(crate) bank: Bank,
}

impl Use {
    const NONE: Self =
        Self { span: Span { start: 0, end: 0 }, access: Access::Write, bank: Bank::Vgpr };

    pub(super) fn of(register: Register, access: Access) -> Option<Self> {
        Span::of(register).map(|(span, bank)| Self { span, access, bank })
    }

    pub(crate) fn writes(&self) -> bool {
        self.access == Access::Write
    }

    pub(crate) fn is_vector(&self) -> bool {
        matches!(self.bank, Bank::Vgpr | Bank::Agpr)
    }
}

/// LDS bytes, or a token for global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    space: Space,
    start: u32,
    length: u32,
    pub(crate) written: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Space {
    Lds,
    /// Some part of LDS, whose addresses are not known.
    AnyLds,
    Global,
}

impl Region {
    const fn somewhere_in_lds(written: bool) -> Self {
        Self { space: Space::AnyLds, start: 0, length: u32::MAX, written }
    }

    fn of(operand: &Operand, written: bool) -> Option<Self> {
        let (space, start, length) = match operand.value() {
            Value::Lds { offset, bytes } => (Space::Lds, offset, bytes),
            Value::Memory(id) => (Space::Global, id, 1),
            _ => return None,
        };
        Some(Self { space, start, length, written })
    }

    pub(crate) fn is_lds(&self) -> bool {
        self.space != Space::Global
    }

    /// Whether its addresses are known.
    pub(crate) fn is_known(&self) -> bool {
        self.space != Space::AnyLds
    }

    #[inline]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let end = |region: &Self| u64::from(region.start) + u64::from(region.length);
        self.is_lds() == other.is_lds()
            && u64::from(self.start.max(other.start)) < end(self).min(end(other))
    }
}

/// An instruction as the trackers see it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Step {
    /// The operation. That of a wait or nop instruction is in `pause` instead.
    pub(crate) opcode: Option<Opcode>,
    pub(crate) kinds: Kinds,
    pub(crate) passes: u8,
    pub(crate) event: Option<Event>,
    pub(crate) uses: SmallVec<[Use; USUAL_USES]>,
    /// Of the spans of `uses`.
    pub(crate) sketch: Sketch,
    pub(crate) regions: SmallVec<[Region; 1]>,
    /// Whether it waits for accesses to its regions, as a barrier does, instead of making one.
    pub(crate) is_fence: bool,
    pub(crate) pause: Pause,
    /// Instructions before the operation that count as wait states, besides those of `pause`.
    pub(crate) fillers: u16,
    /// Whether it turns expert scheduling mode on or off.
    pub(crate) sets_expert_mode: Option<bool>,
    /// Whether it may turn on gfx1250's replay of several accesses at once.
    pub(crate) enables_replay: bool,
    /// Whether it is arithmetic that touches nothing but the registers of `uses`.
    pub(crate) is_arithmetic: bool,
    /// Whether it is a scalar memory access.
    pub(crate) is_scalar_memory: bool,
    /// Whether it names a number that is no inline constant.
    pub(crate) has_literal: bool,
    /// Whether it names a virtual register.
    pub(crate) is_virtual: bool,
}

/// The steps of `instructions`, given the VGPR banks of each. Unknown banks count as zero.
pub(crate) fn decode(
    instructions: &[Instruction],
    banks: &[Option<u8>],
    processor: Processor,
) -> Vec<Step> {
    let mut steps: Vec<_> = instructions.iter().map(|_| Step::default()).collect();
    for ((step, instruction), &banks) in steps.iter_mut().zip(instructions).zip(banks) {
        match banks.filter(|&banks| banks != 0) {
            None => step.fill(instruction, processor),
            Some(banks) => step.fill(&with_whole_numbers(instruction, banks), processor),
        }
    }
    steps
}

/// Whether it writes a register. A buffer or scalar atomic names its data as a destination always,
/// but returns the old value there only when asked.
fn returns(instruction: &Instruction, opcode: Opcode) -> bool {
    let in_place = matches!(opcode.class(), OpcodeClass::Buffer | OpcodeClass::Smem);
    if in_place && opcode.is(OpcodeFlags::ATOMIC) {
        let asking = [Modifier::Glc, Modifier::Sc0, Modifier::Th];
        asking.into_iter().any(|key| instruction.modifier(key).is_some_and(|value| value & 1 != 0))
    } else {
        !instruction.dsts().is_empty()
    }
}

impl Step {
    /// Decodes an instruction whose VGPR numbers are whole.
    #[inline]
    pub(crate) fn new(instruction: &Instruction, processor: Processor) -> Self {
        let mut step = Self::default();
        step.fill(instruction, processor);
        step
    }

    /// Becomes `instruction`, whose VGPR numbers are whole.
    #[inline]
    pub(crate) fn decode(&mut self, instruction: &Instruction, processor: Processor) {
        *self = Self::default();
        self.fill(instruction, processor);
    }

    /// Turns an empty step into `instruction`.
    fn fill(&mut self, instruction: &Instruction, processor: Processor) {
        if instruction.has_attached() {
            self.take_attached(instruction, processor);
        }
        if let Some(opcode) = instruction.opcode() {
            let traits = Traits::of(opcode);
            if traits.is_pause {
                return self.absorb_pause(instruction, opcode);
            }
            self.classify(instruction, opcode, traits);
            self.set_operands(instruction, opcode, traits);
            if let Some(second) = instruction.dual() {
                self.add_second_half(second);
            }
        }
        if instruction.has_extras() || !self.is_arithmetic {
            self.add_extras(instruction);
            self.is_arithmetic &= self.regions.is_empty();
        }
    }

    #[inline(never)]
    fn add_second_half(&mut self, second: &Instruction) {
        let Some(opcode) = second.opcode() else { return };
        let mut half = Self { kinds: self.kinds, ..Self::default() };
        half.set_operands(second, opcode, Traits::of(opcode));
        half.uses.iter().for_each(|&operand| self.push(operand));
        self.has_literal |= half.has_literal;
    }

    /// Takes the wait, nops and MODE switch that ride on `instruction`, in place of any before.
    #[inline]
    pub(crate) fn take_attached(&mut self, instruction: &Instruction, processor: Processor) {
        self.fillers = instruction.mode().is_some().into();
        if instruction.has_attached() {
            self.pause.wait = instruction.attached_wait().for_processor(processor);
            self.pause.nops = instruction.attached_nops() as u16;
        }
    }

    #[inline(never)]
    fn absorb_pause(&mut self, instruction: &Instruction, opcode: Opcode) {
        let own_nops = (instruction.nop_count() - instruction.attached_nops()) as u16;
        let processor = opcode.processor();
        // `Pause::nops` are those that the processor pads with.
        if opcode.class().is_vector_alu() || processor.hazard_traits().pads_with_s_nop {
            self.pause.nops = self.pause.nops.saturating_add(own_nops);
        } else {
            self.fillers += own_nops;
        }
        if WaitCount::is_made_by(opcode) {
            self.pause.wait = instruction.wait_count().for_processor(processor);
            self.fillers += u16::from(self.pause.wait.is_empty());
        }
    }

    #[inline]
    fn classify(&mut self, instruction: &Instruction, opcode: Opcode, traits: &Traits) {
        self.opcode = Some(opcode);
        (self.kinds, self.passes) = (traits.kinds, traits.passes);
        self.is_arithmetic = traits.is_arithmetic;
        if !traits.is_arithmetic {
            self.event = traits.events[usize::from(returns(instruction, opcode))];
            self.is_scalar_memory = opcode.class() == OpcodeClass::Smem;
        }
        if !instruction.modifiers().is_empty() || self.kinds.contains(Kind::WideStore) {
            self.apply_modifiers(instruction, opcode, traits);
        }
    }

    #[inline(never)]
    fn apply_modifiers(&mut self, instruction: &Instruction, opcode: Opcode, traits: &Traits) {
        use Modifier::*;
        let modifier = |key| instruction.modifier(key).map(|value| value as u32);
        let has = |keys: &[Modifier]| instruction.modifiers().iter().any(|m| keys.contains(&m.0));
        if self.kinds.contains(Kind::Matrix) {
            if has(&[Cbsz, Blgp, MatrixAFmt, MatrixBFmt]) {
                let keys = opcode.processor().matrix_unit().format_modifiers;
                let [a, b] = keys.map(|key| modifier(key).unwrap_or(0) as usize);
                let passes = || opcode.passes(modifier);
                let by_format = traits.passes_by_format.get_or_init(Default::default);
                let known = by_format.get(a).and_then(|by_b| by_b.get(b));
                self.passes = known.map_or_else(passes, |known| *known.get_or_init(passes));
            }
            if has(&[MatrixAFmt, MatrixBFmt]) {
                self.kinds = opcode.hazard_kinds(modifier, false);
            }
        } else if self.kinds.contains(Kind::WideStore)
            || has(&[DppCtrl, Dpp8, DstSel, OpSel, OpSelHi, Gds, Lds])
        {
            let offset = instruction.operand(OperandName::Offset).and_then(Operand::register);
            self.kinds = opcode.hazard_kinds(modifier, offset.is_some());
        }
    }

    /// Amends `uses` for what few operations do.
    #[inline(never)]
    fn add_unusual_uses(&mut self, instruction: &Instruction, opcode: Opcode, traits: &Traits) {
        let span_of = |name| Span::of(instruction.operand(name)?.register()?);
        if let Some((span, bank)) =
            span_of(OperandName::Src0).filter(|_| self.kinds.contains(Kind::Dpp))
        {
            self.push(Use { span, access: Access::Permuted, bank });
        }
        if let Some((data, _)) =
            span_of(OperandName::Data).filter(|_| !returns(instruction, opcode))
        {
            self.uses.retain(|used| !(used.writes() && used.span == data));
        }
        if self.kinds.intersects(EARLY_M0) && opcode.processor().hazard_traits().reads_m0_early {
            self.add(Register::M0, Access::Implicit);
        }
        if let Some((id, access)) = traits.hardware {
            self.push(Use { span: Span::hardware(id.into()), access, bank: Bank::Hardware });
        }
        if self.kinds.intersects(HARDWARE_ACCESS) {
            self.add_hardware_register(instruction, opcode);
        }
    }

    fn add_hardware_register(&mut self, instruction: &Instruction, opcode: Opcode) {
        const MODE: i64 = 1;
        const REPLAY_BIT: i64 = 25;
        const SCHED_MODE: i64 = 26;
        let Some(field) = instruction.operand(OperandName::Immediate).and_then(Operand::int) else {
            return;
        };
        let sets = self.kinds.contains(Kind::SetReg);
        let access = if sets { Access::Write } else { Access::Read };
        self.push(Use { span: Span::hardware(field), access, bank: Bank::Hardware });
        if !sets {
            return;
        }
        let (id, first, width) = (field & 63, field >> 6 & 31, (field >> 11 & 31) + 1);
        let value = instruction.operands().last().and_then(|value| value.int());
        if id == SCHED_MODE && first == 0 && opcode.processor().hazard_traits().expert_mode {
            self.sets_expert_mode = Some(value.is_none_or(|value| value & 3 != 0));
        }
        self.enables_replay = id == MODE
            && Counter::X.exists_on(opcode.processor())
            && (first..first + width).contains(&REPLAY_BIT)
            && value.is_none_or(|value| value >> (REPLAY_BIT - first) & 1 != 0);
    }

    /// Sets `uses` to the registers of one operation.
    #[inline(always)]
    fn set_operands(&mut self, instruction: &Instruction, opcode: Opcode, traits: &Traits) {
        let (operands, written) = (instruction.operands(), instruction.dsts().len());
        // Filling a slice of ample length is several times as quick as pushing.
        self.uses = SmallVec::from_buf([Use::NONE; _]);
        let most = operands.len() + written + traits.implicit.len();
        if most > USUAL_USES {
            self.uses.resize(most, Use::NONE);
        }
        let count = if operands.len() == traits.rows.len() {
            self.add_printed(operands, written, &traits.rows)
        } else {
            self.add_printed_with_gaps(instruction, opcode)
        };
        let implicit = self.uses[count..].iter_mut().zip(&traits.implicit);
        implicit.for_each(|(slot, &operand)| *slot = operand);
        self.uses.truncate(count + traits.implicit.len());
        self.sketch.add(traits.implicit_sketch);
        if traits.has_unusual_uses || self.kinds.intersects(UNUSUAL_USES) {
            self.add_unusual_uses(instruction, opcode, traits);
        }
    }

    /// Overwrites the first of `uses` with those of `operands`, of which `written` are destinations.
    /// Returns how many they are.
    #[inline(always)]
    fn add_printed(&mut self, operands: &[Operand], written: usize, rows: &[Row]) -> usize {
        let (uses, mut count, mut sketch) = (&mut self.uses[..], 0, Sketch::default());
        for (position, (operand, row)) in operands.iter().zip(rows).enumerate() {
            let Some(register) = operand.register() else {
                match operand.int() {
                    Some(-16..=64) => {}
                    Some(_) => self.has_literal = true,
                    None if operand.virtual_register().is_some() => self.is_virtual = true,
                    None => {}
                }
                continue;
            };
            let Some((span, bank)) = Span::of(register) else { continue };
            sketch.add(Sketch::of(span));
            let mut read = row.as_source;
            if position < written {
                uses[count] = Use { span, access: Access::Write, bank };
                count += 1;
                read = row.as_destination[usize::from(operand.is_inout())];
            }
            if let Some(access) = read {
                uses[count] = Use { span, access, bank };
                count += 1;
            }
        }
        self.sketch = sketch;
        count
    }

    /// [`Self::add_printed`] for an operation that lacks some optional operands.
    #[inline(never)]
    fn add_printed_with_gaps(&mut self, instruction: &Instruction, opcode: Opcode) -> usize {
        let described = instruction.described_operands();
        let rows: SmallVec<[Row; 8]> = described.map(|(_, info)| Row::new(opcode, info)).collect();
        self.add_printed(instruction.operands(), instruction.dsts().len(), &rows)
    }

    fn add(&mut self, register: Register, access: Access) {
        if let Some(operand) = Use::of(register, access) {
            self.push(operand);
        }
    }

    fn push(&mut self, operand: Use) {
        self.sketch.add(Sketch::of(operand.span));
        self.uses.push(operand);
    }

    #[inline(never)]
    fn add_extras(&mut self, instruction: &Instruction) {
        for (extras, written) in
            [(instruction.extra_dsts(), true), (instruction.extra_srcs(), false)]
        {
            for extra in extras {
                self.regions.extend(Region::of(extra, written));
                if let Some(register) = extra.register() {
                    self.add(register, if written { Access::Write } else { Access::Read });
                }
            }
        }
        let Some(opcode) = self.opcode.filter(|_| !self.is_arithmetic) else {
            self.is_fence = !self.regions.is_empty();
            return;
        };
        if opcode.is(OpcodeFlags::BARRIER) {
            // Accesses must be over when the wave signals; the waiting half orders nothing of its own.
            let name = opcode.mnemonic();
            self.is_fence = name == "s_barrier" || name.starts_with("s_barrier_signal");
            if self.regions.is_empty() {
                self.regions.push(Region::somewhere_in_lds(true));
            }
        } else if self.event.is_none() {
            self.is_fence = !self.regions.is_empty();
        } else if self.touches_lds(opcode) && !self.regions.iter().any(Region::is_lds) {
            let reads_only = match opcode.class() {
                OpcodeClass::Lds | OpcodeClass::Flat => opcode.is(OpcodeFlags::LOAD),
                _ => opcode.is(OpcodeFlags::FROM_LDS),
            };
            self.regions.push(Region::somewhere_in_lds(!reads_only));
        }
    }

    fn touches_lds(&self, opcode: Opcode) -> bool {
        match opcode.class() {
            OpcodeClass::Lds => !opcode.flags().intersects(OpcodeFlags::PERMUTE | OpcodeFlags::GWS),
            OpcodeClass::Flat | OpcodeClass::Tensor => true,
            _ => self.kinds.contains(Kind::ToLds) || opcode.is(OpcodeFlags::FROM_LDS),
        }
    }

    /// The part of LDS that it reads or writes, if any.
    pub(crate) fn lds_region(&self) -> Option<&Region> {
        self.regions.iter().find(|region| region.is_lds() && self.event.is_some() && !self.is_fence)
    }

    pub(crate) fn is_call(&self) -> bool {
        self.class() == Some(OpcodeClass::Branch) && self.uses.iter().any(Use::writes)
    }

    pub(crate) fn is(&self, flags: OpcodeFlags) -> bool {
        self.opcode.is_some_and(|opcode| opcode.is(flags))
    }

    pub(crate) fn class(&self) -> Option<OpcodeClass> {
        self.opcode.map(Opcode::class)
    }

    /// Whether its own wait lets at most `count` operations of `counter` remain.
    #[inline]
    pub(crate) fn waits_for(&self, counter: Counter, count: u8) -> bool {
        self.pause.wait.get(counter).is_some_and(|own| own <= count.into())
    }
}
