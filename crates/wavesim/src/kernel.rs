//! A program decoded for execution.

use std::{fmt, ops::Range};

use gpu_arch::{Event, Generation, OpcodeClass, OpcodeFlags, Processor, Role};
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
    link::{Image, link},
    matrix::Shapes,
    operands::{FIRST_AGPR, Operands, place_of},
    registers::{EXEC, NULL, SCALARS, TTMP},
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
}

/// A kernel decoded for execution, which can be launched any number of times.
pub struct Kernel {
    program: Program,
    pub(crate) description: KernelDescription,
    pub(crate) ops: Vec<Op>,
    /// The first op when hardware preloads the arguments, which skips the code that loads them.
    pub(crate) preloaded_entry: u32,
    /// Vector registers that a wave needs, AGPRs included.
    pub(crate) vectors: usize,
    pub(crate) queues: Queues,
    pub(crate) rules: Rules,
    pub(crate) image: Image,
    /// The op at each position that an indirect jump may reach.
    pub(crate) landings: FxHashMap<usize, u32>,
    /// Some instruction can observe what another workgroup releases.
    pub(crate) observes: bool,
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} for {})", self.description.name, self.program.target)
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
        let executed = |record: &isa::Instruction| {
            record.opcode().is_some()
                || matches!(record.attached_directive(), Some(Directive::Words { .. }))
        };
        let place = (position + rest.iter().position(executed).unwrap_or(rest.len()), banks);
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
        let mut kernel = Self {
            image: link(&mut expanded, module),
            landings: FxHashMap::default(),
            program: expanded,
            vectors: description.descriptor.vgprs().max(4) as usize,
            description,
            ops: Vec::new(),
            preloaded_entry: 0,
            queues: Queues::default(),
            rules: Rules::new(program.processor()),
            observes: false,
        };
        let labels = kernel.program.label_positions();
        let position_of = |label: isa::Label| labels.get(label.index()).copied().flatten();
        let (mut reached, mut shapes) = (Reached::default(), Shapes::default());
        reached.op(&kernel.program, 0, 0);
        let entry = kernel.after_preload_stub(position_of).unwrap_or(0);
        kernel.preloaded_entry = reached.op(&kernel.program, entry, 0);
        for &position in &kernel.image.landings {
            kernel.landings.insert(position, reached.op(&kernel.program, position, 0));
        }
        while let Some(&(position, mut banks)) = reached.places.get(kernel.ops.len()) {
            let mut op = kernel.decode(position, &mut banks, &mut shapes);
            if let Action::Branch { label, .. } = op.action {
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
            if let Action::Jump { link: Some(_), .. } = op.action {
                kernel.landings.insert(position + 1, op.next);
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
            text: shown
                .map(|shown| shown.display(&self.program.labels).to_string().trim().to_owned())
                .unwrap_or_default(),
        }
    }

    /// The register in a slot.
    pub(crate) fn register(&self, slot: usize) -> Register {
        let has_agprs = self.program.target.limits().agprs > 0;
        match slot.checked_sub(SCALARS) {
            Some(index @ FIRST_AGPR..) if has_agprs => {
                Register::agpr((index - FIRST_AGPR) as u32, 1)
            }
            Some(index) => Register::vgpr(index as u32, 1),
            None if (TTMP..TTMP + 16).contains(&slot) => Register::ttmp((slot - TTMP) as u32, 1),
            None if slot < TTMP - 2 => Register::sgpr(slot as u32, 1),
            None => Register::new(RegisterKind::Special, slot as u32, 1),
        }
    }

    /// Where gfx9's 256 bytes of code for firmware that cannot preload arguments end.
    fn after_preload_stub(
        &self,
        position_of: impl Fn(isa::Label) -> Option<usize>,
    ) -> Option<usize> {
        let preloads =
            self.description.descriptor.enabled(DescriptorField::UserSgprKernargPreloadLength);
        if !preloads || self.program.target.generation() != Generation::Gfx9 {
            return None;
        }
        let records = self.program.instructions.iter().enumerate();
        records.skip_while(|(_, record)| record.opcode().is_none()).find_map(
            |(position, record)| match record.attached_directive() {
                Some(Directive::Align { log2: 8, .. }) => Some(position),
                Some(Directive::Words { .. }) => Some(position + 1),
                _ => position_of(record.branch_target()?),
            },
        )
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
        };
        let halves = std::iter::successors(instruction, |half| half.dual());
        let halves: SmallVec<[Operands; 2]> =
            halves.filter_map(|half| Operands::new(half, self.program.target, *banks)).collect();
        let Some(first) = halves.first() else { return op };
        let Some(action) = Action::decode(&halves, self.lanes(), shapes) else { return op };
        let is_anchor = || self.image.anchors.contains(&position);
        match action {
            Action::GetPc { .. } | Action::Jump { relative: true, .. } if !is_anchor() => {
                return op;
            }
            // The calling convention resets the VGPR banks.
            Action::Jump { .. } if *banks != 0 => return op,
            _ => {}
        }
        for half in &halves {
            for located in &half.all {
                let Some(register) = located.register else { continue };
                let Some(slots) = slots_of(register) else { return op };
                self.vectors = self.vectors.max(usize::from(slots.end).saturating_sub(SCALARS));
                op.undeclared = op.undeclared.or((!self.declares(register)).then_some(register));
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
            op.reads.extend(half.implicit(false).filter_map(slots_of).filter(unusual));
            op.writes.extend(half.implicit(true).filter_map(slots_of).filter(unusual));
        }
        if let Action::Transfer(transfer) = &action {
            self.observes |= transfer.observes();
            if let Some((to, dwords)) = transfer.atomic_result() {
                op.writes.clear();
                op.writes.extend(
                    (dwords > 0).then(|| (SCALARS + to) as u16..(SCALARS + to + dwords) as u16),
                );
            }
        }
        let returns = first.opcode.class() != OpcodeClass::ScalarControl && !op.writes.is_empty();
        op.issue = Event::of(first.opcode, returns)
            .map(|event| self.queues.issue(event, first.processor()));
        op.needs_full_exec = match &action {
            Action::Transfer(transfer) => transfer.needs_full_exec(),
            // Only CDNA5's manual asks it of matrix instructions. The others' ignore EXEC.
            Action::Matrix(_) => first.processor() == Processor::Gfx1250,
            _ => false,
        };
        op.hazards = Some(self.rules.profile(&halves));
        if first.opcode.mnemonic() == "s_set_vgpr_msb" {
            *banks = first.immediate().unwrap_or(0) as u8;
        }
        Op { action, ..op }
    }

    fn declares(&self, register: Register) -> bool {
        let descriptor = &self.description.descriptor;
        let gfx9 = self.program.target.generation() == Generation::Gfx9;
        register.indices().end
            <= match register.kind() {
                RegisterKind::Vector => descriptor.vgprs(),
                RegisterKind::Accumulator => descriptor.agprs(),
                // gfx12 gives every wave all its SGPRs.
                RegisterKind::Scalar if gfx9 => descriptor.sgprs(),
                _ => u32::MAX,
            }
    }
}

fn slots_of(register: Register) -> Option<Range<u16>> {
    let start = match place_of(register)? {
        Place::Vector(index) => SCALARS + index,
        Place::Scalar(NULL) => return Some(0..0),
        Place::Scalar(index) => index,
        _ => return None,
    } as u16;
    Some(start..start + register.count() as u16)
}
