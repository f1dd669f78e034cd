//! A program decoded for execution.

use std::{fmt, ops::Range};

use code_object::CodeLayout;
use gpu_arch::{Event, OpcodeClass, OpcodeFlags, Processor, RegisterFile, Role};
use isa::{DescriptorField, Directive, KernelDescription, Module, Program, Register, RegisterKind};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    SimError, Site,
    action::Action,
    alu::part::Place,
    checks::{
        hazards::{Profile, Rules},
        pending::{Issue, Queues},
    },
    link::{Image, lay_out, link, uses_addresses},
    matrix::Shapes,
    operands::{Operands, SEPARATE_AGPRS, place_of},
    registers::{EXEC, NULL, SCALARS, TTMP},
    stale::Flow,
};

/// Registers in one numbering: the scalar ones, then the vector ones.
type Slots = SmallVec<[Range<u16>; 4]>;

/// One instruction, under one setting of the VGPR banks.
pub(crate) struct Op {
    pub action: Action,
    /// Its position in the program.
    pub index: u32,
    /// The op that follows it, and the one that it branches to.
    pub next: u32,
    pub target: u32,
    pub reads: Slots,
    pub writes: Slots,
    pub issue: Option<Issue>,
    pub hazards: Option<Profile>,
    pub undeclared: Option<Register>,
    /// Its result is undefined unless all lanes are on, or none.
    pub needs_full_exec: bool,
    /// It is passed over while MODE's VSKIP is set.
    pub is_skippable: bool,
    /// A VGPR of it that lies among the kernel's AGPRs.
    pub aliased: Option<Register>,
    pub flow: Flow,
}

/// A kernel decoded for execution, which can be launched any number of times.
pub struct Kernel {
    program: Program,
    pub(crate) description: KernelDescription,
    pub(crate) ops: Vec<Op>,
    /// The first op when hardware preloads the arguments, which skips the code that loads them.
    /// `None` if no instruction starts there.
    pub(crate) preloaded_entry: Option<u32>,
    /// The vector register that `a0` is.
    pub(crate) first_agpr: usize,
    /// Vector registers that a wave needs, AGPRs included.
    pub(crate) vectors: usize,
    pub(crate) queues: Queues,
    pub(crate) rules: Rules,
    pub(crate) image: Image,
    /// Present if the program uses addresses within its code.
    pub(crate) layout: Option<CodeLayout>,
    /// The op at each position, if the program has a jump through registers.
    landings: Vec<u32>,
    /// Some instruction can observe what another workgroup releases.
    pub(crate) observes: bool,
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} for {})", self.description.name, self.program.target)
    }
}

/// Whether it is an operation, or a word that could not be decoded as one.
fn is_executed(record: &isa::Instruction) -> bool {
    record.opcode().is_some()
        || matches!(record.attached_directive(), Some(Directive::Words { .. }))
}

/// Where one file holds both kinds of vector register, the AGPRs start at `accum_offset`, and a VGPR
/// from there on is one of them.
fn first_agpr(program: &Program, description: &KernelDescription) -> usize {
    let mut operands = program.instructions.iter().flat_map(isa::Instruction::operands);
    let has_agprs = operands.any(|operand| operand.file() == Some(RegisterFile::Accumulator));
    match description.descriptor.get(DescriptorField::AccumOffset) as usize {
        offset @ 1..SEPARATE_AGPRS if has_agprs => offset,
        _ => SEPARATE_AGPRS,
    }
}

/// The places that control can reach: an instruction's position, with the VGPR banks in force.
#[derive(Default)]
struct Reached {
    places: Vec<(usize, u8)>,
    ids: FxHashMap<(usize, u8), u32>,
}

impl Reached {
    /// The op of the first instruction at or after `position`.
    fn op(&mut self, program: &Program, position: usize, banks: u8) -> u32 {
        let rest = &program.instructions[position..];
        let place = (position + rest.iter().position(is_executed).unwrap_or(rest.len()), banks);
        *self.ids.entry(place).or_insert_with(|| {
            self.places.push(place);
            self.places.len() as u32 - 1
        })
    }
}

impl Kernel {
    /// Decodes a program. An instruction that the simulator lacks is an error only once it is reached.
    pub fn new(program: &Program) -> Result<Self, SimError> {
        Self::build(program, None)
    }

    /// As [`Self::new`], for a program that may call the functions of `module` and use its data.
    /// Each launch gets a fresh copy of the data.
    pub fn linked(program: &Program, module: &Module) -> Result<Self, SimError> {
        Self::build(program, Some(module))
    }

    fn build(program: &Program, module: Option<&Module>) -> Result<Self, SimError> {
        let description = program.kernel.clone().ok_or(SimError::NoDescriptor)?;
        let mut expanded = program.expanded();
        code_object::lift(&mut expanded);
        let (mut image, mut layout) = (Image::default(), None);
        if expanded.instructions.iter().any(uses_addresses) {
            let linked = link(&mut expanded, module)?;
            (image, layout) = (linked.0, Some(linked.1));
        }
        let mut kernel = Self {
            image,
            layout,
            landings: Vec::new(),
            first_agpr: first_agpr(&expanded, &description),
            program: expanded,
            vectors: description.descriptor.get(DescriptorField::NextFreeVgpr).clamp(4, 1024)
                as usize,
            description,
            ops: Vec::new(),
            preloaded_entry: None,
            queues: Queues::default(),
            rules: Rules::new(program.processor()),
            observes: false,
        };
        let labels = kernel.program.label_positions();
        let position_of = |label: isa::Label| labels.get(label.index()).copied().flatten();
        let (mut reached, mut shapes) = (Reached::default(), Shapes::default());
        reached.op(&kernel.program, 0, 0);
        let entry = kernel.after_preload_stub()?;
        kernel.preloaded_entry = entry.map(|entry| reached.op(&kernel.program, entry, 0));
        if kernel.layout.is_some() {
            // Backwards, so that a long run of labels is not searched again for each of them.
            let mut landing = reached.op(&kernel.program, kernel.program.instructions.len(), 0);
            kernel.landings.push(landing);
            for (position, record) in kernel.program.instructions.iter().enumerate().rev() {
                if is_executed(record) {
                    landing = reached.op(&kernel.program, position, 0);
                }
                kernel.landings.push(landing);
            }
            kernel.landings.reverse();
        }
        while let Some(&(position, mut banks)) = reached.places.get(kernel.ops.len()) {
            let mut op = kernel.decode(position, &mut banks, &mut shapes);
            if let Action::Branch { label, .. } | Action::Call { label, .. } = op.action {
                let target = position_of(label)
                    .ok_or_else(|| SimError::UnknownLabel(Box::new(kernel.site(position))))?;
                op.target = reached.op(&kernel.program, target, banks);
            }
            if !matches!(
                op.action,
                Action::End
                    | Action::PastEnd
                    | Action::Branch { tested: None, .. }
                    | Action::Jump { link: None, .. }
            ) {
                op.next = reached.op(&kernel.program, position + 1, banks);
            }
            kernel.ops.push(op);
        }
        Ok(kernel)
    }

    /// The program, with attached waits and nops as instructions of their own, and then any functions
    /// linked to it. Findings and tracers index its instructions.
    pub fn program(&self) -> &Program {
        &self.program
    }

    pub(crate) fn processor(&self) -> Processor {
        self.program.processor()
    }

    pub(crate) fn lanes(&self) -> usize {
        self.program.wave_size() as usize
    }

    pub(crate) fn site(&self, index: usize) -> Site {
        let instructions = &self.program.instructions;
        // The place past the end is reported as the last instruction.
        let shown = instructions
            .get(index)
            .or_else(|| instructions.iter().rfind(|last| last.opcode().is_some()));
        let source = shown.and_then(|instruction| instruction.source());
        Site {
            index,
            line: source.map(|source| source.line),
            location: source.map_or_else(|| format!("instruction {index}"), ToString::to_string),
            text: shown.map_or_else(String::new, |shown| match shown.attached_directive() {
                Some(Directive::Words { value, .. }) => format!(".long {value:#010x}"),
                _ => shown.display(&self.program.labels).to_string().trim().to_owned(),
            }),
        }
    }

    /// The register in a slot.
    pub(crate) fn register(&self, slot: usize) -> Register {
        let has_agprs = self.program.target.limits().agprs > 0;
        match slot.checked_sub(SCALARS) {
            Some(index) if has_agprs && index >= self.first_agpr => {
                Register::agpr((index - self.first_agpr) as u32, 1)
            }
            Some(index) => Register::vgpr(index as u32, 1),
            None if (TTMP..TTMP + 16).contains(&slot) => Register::ttmp((slot - TTMP) as u32, 1),
            None if slot < TTMP - 2 => Register::sgpr(slot as u32, 1),
            None => Register::new(RegisterKind::Special, slot as u32, 1),
        }
    }

    /// The position at which the kernel starts once its arguments are preloaded.
    fn after_preload_stub(&self) -> Result<Option<usize>, SimError> {
        Ok(match (self.description.descriptor.preloaded_entry(), &self.layout) {
            (0, _) => Some(0),
            (entry, Some(layout)) => layout.position(&self.program, entry),
            (entry, None) => lay_out(&self.program)?.position(&self.program, entry),
        })
    }

    /// The op that a jump to `offset` within the code reaches.
    pub(crate) fn landing(&self, offset: u64) -> Option<u32> {
        Some(self.landings[self.layout.as_ref()?.position(&self.program, offset)?])
    }

    /// Decodes one instruction, and updates `banks` if it sets them.
    fn decode(&mut self, position: usize, banks: &mut u8, shapes: &mut Shapes) -> Op {
        let instruction = self.program.instructions.get(position);
        let mut op = Op {
            action: if instruction.is_some() { Action::Unsupported } else { Action::PastEnd },
            index: position as u32,
            next: 0,
            target: 0,
            reads: Slots::new(),
            writes: Slots::new(),
            issue: None,
            hazards: None,
            undeclared: None,
            needs_full_exec: false,
            is_skippable: false,
            aliased: None,
            flow: Flow::default(),
        };
        let halves = std::iter::successors(instruction, |half| half.dual());
        let halves: SmallVec<[Operands; 2]> = halves
            .filter_map(|half| Operands::new(half, self.program.target, *banks, self.first_agpr))
            .collect();
        let Some(first) = halves.first() else { return op };
        let Some(action) = Action::decode(&halves, self.lanes(), shapes) else { return op };
        // The calling convention resets the VGPR banks.
        if matches!(action, Action::Jump { .. }) && *banks != 0 {
            return op;
        }
        let first_agpr = self.first_agpr;
        let slots_of = |register| slots_of(register, first_agpr);
        for half in &halves {
            for located in &half.all {
                let Some(register) = located.register else { continue };
                let Some(slots) = slots_of(register) else { return op };
                self.vectors = self.vectors.max(usize::from(slots.end).saturating_sub(SCALARS));
                op.undeclared = op.undeclared.or((!self.declares(register)).then_some(register));
                let is_among_agprs = first_agpr < SEPARATE_AGPRS
                    && register.kind() == RegisterKind::Vector
                    && register.indices().end as usize > first_agpr;
                op.aliased = op.aliased.or(is_among_agprs.then_some(register));
                // The half that a d16 load keeps is merged in order with earlier loads.
                if located.info.role == Role::Src
                    || located.info.role == Role::InOut && !half.opcode.is(OpcodeFlags::D16)
                {
                    op.reads.push(slots.clone());
                }
                if located.info.role != Role::Src {
                    op.writes.push(slots);
                }
            }
            let unusual = |slots: &Range<u16>| usize::from(slots.start) != EXEC;
            // A wave of 32 leaves VCC's upper half free for other uses.
            let dwords = self.lanes() as u16 / 32;
            let used = |slots: Range<u16>| slots.start..slots.end.min(slots.start + dwords);
            op.reads.extend(half.implicit(false).filter_map(slots_of).filter(unusual).map(used));
            op.writes.extend(half.implicit(true).filter_map(slots_of).filter(unusual).map(used));
        }
        if let Action::Transfer(transfer) = &action {
            self.observes |= transfer.observes();
            if let Some(slots) = transfer.atomic_result() {
                op.writes.clear();
                op.writes
                    .extend((!slots.is_empty()).then_some(slots.start as u16..slots.end as u16));
            }
        }
        let returns = first.opcode.class() != OpcodeClass::ScalarControl && !op.writes.is_empty();
        op.issue = Event::of(first.opcode, returns)
            .map(|event| self.queues.issue(event, first.processor()));
        op.is_skippable =
            !first.opcode.class().is_scalar() && first.processor().opcode("s_setvskip").is_some();
        op.needs_full_exec = match &action {
            Action::Transfer(transfer) => transfer.needs_full_exec(),
            Action::Matrix(_) => first.processor().matrix_unit().needs_full_exec,
            _ => false,
        };
        op.hazards = Some(self.rules.profile(&halves));
        if first.opcode.mnemonic() == "s_set_vgpr_msb" {
            *banks = first.immediate().unwrap_or(0) as u8;
        }
        Op { flow: Flow::of(&action, &op.writes), action, ..op }
    }

    fn declares(&self, register: Register) -> bool {
        let descriptor = &self.description.descriptor;
        let allocates_sgprs = self.program.processor().abi().allocates_sgprs;
        register.indices().end
            <= match register.kind() {
                RegisterKind::Vector => descriptor.get(DescriptorField::NextFreeVgpr),
                RegisterKind::Accumulator => descriptor.agprs(),
                RegisterKind::Scalar if allocates_sgprs => descriptor.sgprs(),
                _ => u32::MAX,
            }
    }
}

fn slots_of(register: Register, first_agpr: usize) -> Option<Range<u16>> {
    let start = match place_of(register, first_agpr)? {
        Place::Vector(index) => SCALARS + index,
        Place::Scalar(NULL) => return Some(0..0),
        Place::Scalar(index) => index,
        _ => return None,
    } as u16;
    Some(start..start + register.count() as u16)
}
