//! The emitted instructions as the scheduler sees them: kinds, streams, regions and registers.

use std::ops::Range;

use gpu_arch::{ImplicitRegisters, OpcodeClass, OpcodeFlags, OperandName, RegisterFile};
use isa::{Allocation, Instruction, Modifier, Operand, Program, Value as Named, VirtualRegister};
use regalloc::RegisterSet;

use super::{Marker, Value, locks::Nesting};
use crate::{Error, Result};

/// An instruction's index in source order.
pub(super) type NodeId = u32;

/// What an instruction is to the scheduler. Outside hand-built streams, each kind is a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Matrix,
    LdsRead,
    LdsWrite,
    Load,
    Store,
    Barrier,
    ScalarLoad,
    Salu,
    Valu,
    /// A lock, an allocation or the like.
    Note,
    /// Nothing may cross it: labels, branches, waits, priorities, cache control.
    Control,
    /// It goes wherever the next instruction goes.
    Comment,
}

impl Kind {
    pub(super) const COUNT: usize = Self::Comment as usize + 1;

    /// Instructions of such a kind keep their order: counters retire in order, and the order of
    /// matrix instructions decides which operands are needed when.
    pub(super) fn is_ordered(self) -> bool {
        self as u8 <= Self::Barrier as u8
    }

    fn of(instruction: &Instruction) -> Self {
        if instruction.defined_label().is_some() || instruction.attached_directive().is_some() {
            return Self::Control;
        }
        let Some(opcode) = instruction.opcode() else {
            let orders = instruction.has_attached() || instruction.has_registers();
            return match instruction.is_comment_only() {
                _ if orders => Self::Control,
                true => Self::Comment,
                false => Self::Note,
            };
        };
        let unseen_effects = OpcodeFlags::CACHE_CONTROL
            | OpcodeFlags::SET_REGISTER
            | OpcodeFlags::GET_REGISTER
            | OpcodeFlags::MESSAGE
            | OpcodeFlags::RELATIVE
            | OpcodeFlags::NOP
            | OpcodeFlags::GWS;
        let only_reads = !opcode.flags().intersects(OpcodeFlags::STORE | OpcodeFlags::ATOMIC)
            && !opcode.is(OpcodeFlags::FROM_LDS);
        match opcode.class() {
            _ if opcode.is(OpcodeFlags::BARRIER) => Self::Barrier,
            _ if opcode.flags().intersects(unseen_effects) => Self::Control,
            _ if opcode.implicit_writes().contains(ImplicitRegisters::MODE) => Self::Control,
            // A wait that the caller wrote counts the operations before it.
            _ if !instruction.attached_wait().is_empty() => Self::Control,
            OpcodeClass::Matrix => Self::Matrix,
            class if class.is_vector_alu() => Self::Valu,
            OpcodeClass::Salu => Self::Salu,
            OpcodeClass::Smem if opcode.is(OpcodeFlags::LOAD) => Self::ScalarLoad,
            OpcodeClass::Lds if only_reads => Self::LdsRead,
            OpcodeClass::Lds => Self::LdsWrite,
            OpcodeClass::Tensor if only_reads => Self::Load,
            class if class.is_vector_memory() && only_reads => Self::Load,
            class if class.is_vector_memory() => Self::Store,
            _ => Self::Control,
        }
    }
}

/// One instruction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) kind: Kind,
    /// Hand-built streams, and locked sections outside them, count up from [`Kind::COUNT`].
    pub(super) stream: u32,
    /// The node that takes the outermost lock around it, or itself.
    pub(super) section: NodeId,
    /// Its section is under a `Branch` lock, and so moves as one.
    pub(super) enclosed: bool,
    /// It is vector arithmetic that is ordered only by its virtual registers and by EXEC, as most
    /// instructions are. What writes MODE is `Control`. It is not worked out for a kept node.
    pub(super) is_plain_vector: bool,
    /// Its region stays in source order, and gets only registers.
    pub(super) kept: bool,
    first_reference: u32,
    reference_count: u32,
}

impl Node {
    pub(super) fn is_hand_ordered(&self) -> bool {
        self.stream as usize >= Kind::COUNT
    }
}

/// A virtual register that an instruction names.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reference {
    pub(super) register: VirtualRegister,
    /// Its place in [`Instruction::for_each_operand_mut`], or [`Self::ALLOCATED`].
    pub(super) position: u16,
    pub(super) reads: bool,
    pub(super) writes: bool,
}

impl Reference {
    /// The position of a value that the instruction allocates. Those come first.
    pub(super) const ALLOCATED: u16 = u16::MAX;
}

/// Where the instructions name one value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mentions {
    /// The first node that does, or zero if the value is filled at launch.
    pub(super) first: NodeId,
    pub(super) last: NodeId,
    pub(super) count: u32,
    pub(super) is_read: bool,
    pub(super) is_written: bool,
    /// The value's own file and size.
    file: RegisterFile,
    dwords: u8,
}

pub(super) struct Source {
    /// By value.
    pub(super) mentions: Vec<Mentions>,
    pub(super) nodes: Vec<Node>,
    /// Runs of nodes that are ordered each by itself. Together they cover all nodes.
    pub(super) regions: Vec<Range<NodeId>>,
    /// The registers that the caller names physically.
    pub(super) physical: [RegisterSet; 3],
    /// Code whose order is given need not be shown to the observers.
    pub(super) may_skip: bool,
    references: Vec<Reference>,
    /// How many operands so far are physical registers or areas of memory.
    other_operands: usize,
}

impl Source {
    /// Takes the markers out of `program`, and tightens the options of `values` to their uses.
    /// Unless it `may_skip` the observers, all regions are scheduled.
    #[inline(never)]
    pub(super) fn new(
        program: &mut Program,
        values: &mut [Value],
        entry_length: usize,
        may_skip: bool,
    ) -> Result<Self> {
        let mut markers = take_markers(&mut program.instructions).into_iter().peekable();
        let count = program.instructions.len();
        let unnamed = |value: &Value| Mentions {
            first: if value.fixed.is_some() { 0 } else { NodeId::MAX },
            last: 0,
            count: 0,
            is_read: false,
            is_written: value.fixed.is_some(),
            file: value.register.file(),
            dwords: value.register.count() as u8,
        };
        let mut source = Self {
            mentions: values.iter().map(unnamed).collect(),
            nodes: Vec::with_capacity(count),
            regions: Vec::new(),
            physical: Default::default(),
            may_skip,
            references: Vec::with_capacity(3 * count),
            other_operands: 0,
        };
        let mut nesting = Nesting::default();
        let mut region_start = 0;
        let (mut kept_depth, mut kept) = (0u32, false);
        let mut cut = |at: NodeId, regions: &mut Vec<_>| {
            if at > region_start {
                regions.push(std::mem::replace(&mut region_start, at)..at);
            }
        };
        for (id, instruction) in (0..).zip(&program.instructions) {
            let culprit = |fault: String| {
                let text = instruction.display(&program.labels).to_string();
                Error::internal(format!("{fault}, at `{}`", text.trim()))
            };
            let mut fenced = false;
            while let Some((_, marker)) = markers.next_if(|&(before, _)| before == id) {
                fenced |= matches!(marker, Marker::Fence | Marker::BeginKept | Marker::EndKept);
                kept_depth += u32::from(marker == Marker::BeginKept);
                kept_depth = kept_depth.saturating_sub((marker == Marker::EndKept).into());
                nesting.mark(marker).map_err(culprit)?;
            }
            let in_entry = (id as usize) < entry_length;
            let kind = if in_entry { Kind::Control } else { Kind::of(instruction) };
            let (stream, section) = nesting.enter(id, instruction).map_err(culprit)?;
            let alone = kind == Kind::Control && !nesting.is_exclusive();
            if alone || fenced && !nesting.is_exclusive() {
                // Whatever precedes an open lock could not finish its region once that lock is taken.
                cut(section, &mut source.regions);
                cut(id, &mut source.regions);
                kept = may_skip && kept_depth > 0;
            }
            if alone {
                cut(id + 1, &mut source.regions);
            }
            let enclosed = nesting.is_exclusive();
            nesting.leave(instruction).map_err(culprit)?;
            let (others_before, first_reference) =
                (source.other_operands, source.references.len() as u32);
            if !in_entry {
                let added = source.add_references(id, instruction, values);
                added.map_err(|stray| {
                    culprit(format!("{stray} is no part of a value of this context"))
                })?;
            }
            let stream = stream.map_or(kind as u32, |number| Kind::COUNT as u32 + number);
            let reference_count = source.references.len() as u32 - first_reference;
            let is_plain_vector = !kept
                && matches!(kind, Kind::Valu | Kind::Matrix)
                && source.other_operands == others_before
                && instruction.dual().is_none()
                && instruction.opcode().is_some_and(|opcode| {
                    opcode.implicit_writes().is_empty()
                        && (ImplicitRegisters::EXEC | ImplicitRegisters::MODE)
                            .contains(opcode.implicit_reads())
                });
            source.nodes.push(Node {
                kind,
                kept,
                stream,
                section,
                enclosed,
                is_plain_vector,
                first_reference,
                reference_count,
            });
        }
        nesting.mark(Marker::EndStream).map_err(Error::internal)?;
        cut(count as NodeId, &mut source.regions);
        match source.mentions.iter().position(|named| named.is_read && !named.is_written) {
            Some(id) => Err(Error::internal(format!(
                "{} is read, but never written",
                values[id].describe()
            ))),
            None => Ok(source),
        }
    }

    #[inline]
    pub(super) fn references(&self, node: NodeId) -> &[Reference] {
        self.references_of(&self.nodes[node as usize])
    }

    #[inline]
    pub(super) fn references_of(&self, node: &Node) -> &[Reference] {
        &self.references[node.first_reference as usize..][..node.reference_count as usize]
    }

    /// Adds the references of `instruction`, or returns one that is no part of a value.
    #[inline(always)]
    fn add_references(
        &mut self,
        node: NodeId,
        instruction: &Instruction,
        values: &mut [Value],
    ) -> Result<(), VirtualRegister> {
        if instruction.has_extras()
            || instruction.dual().is_some()
            || !instruction.allocations().is_empty()
        {
            self.add_all_references(node, instruction, values)?;
        } else {
            self.add_operands(node, instruction.operands(), instruction.dsts().len(), 0)?;
        }
        if instruction.is(OpcodeFlags::SCALED) {
            keep_scales_low(instruction, values);
        }
        Ok(())
    }

    #[inline(never)]
    fn add_all_references(
        &mut self,
        node: NodeId,
        instruction: &Instruction,
        values: &mut [Value],
    ) -> Result<(), VirtualRegister> {
        for &Allocation { register, options, .. } in instruction.allocations() {
            self.add(
                node,
                Reference { register, position: Reference::ALLOCATED, reads: false, writes: true },
            )?;
            values[register.id() as usize].options = options;
        }
        let mut position = 0;
        for half in std::iter::successors(Some(instruction), |half| half.dual()) {
            position = self.add_operands(node, half.operands(), half.dsts().len(), position)?;
            position = self.add_operands(node, half.extra_dsts(), usize::MAX, position)?;
            position = self.add_operands(node, half.extra_srcs(), 0, position)?;
        }
        Ok(())
    }

    /// Adds `operands`, of which the first `written` are destinations and the first has `position`.
    /// Returns the position after them.
    #[inline(always)]
    fn add_operands(
        &mut self,
        node: NodeId,
        operands: &[Operand],
        written: usize,
        position: u16,
    ) -> Result<u16, VirtualRegister> {
        for (index, operand) in operands.iter().enumerate() {
            if let Some(register) = operand.virtual_register() {
                let (position, writes) = (position + index as u16, index < written);
                let reads = !writes || operand.is_inout();
                self.add(node, Reference { register, position, reads, writes })?;
            } else if operand.int().is_none() {
                self.add_other(operand);
            }
        }
        Ok(position + operands.len() as u16)
    }

    #[inline(always)]
    fn add(&mut self, node: NodeId, reference: Reference) -> Result<(), VirtualRegister> {
        let Reference { register, reads, writes, .. } = reference;
        let holds = |value: &&mut Mentions| {
            value.file == register.file() && register.indices().end <= value.dwords.into()
        };
        let mentions =
            self.mentions.get_mut(register.id() as usize).filter(holds).ok_or(register)?;
        (mentions.first, mentions.last) = (mentions.first.min(node), node);
        mentions.count += 1;
        mentions.is_read |= reads;
        mentions.is_written |= writes;
        self.references.push(reference);
        Ok(())
    }

    #[inline(never)]
    fn add_other(&mut self, operand: &Operand) {
        match operand.value() {
            Named::Register(register) => {
                self.other_operands += 1;
                if let Some(file) = register.file() {
                    self.physical[file as usize].insert(register.indices());
                }
            }
            Named::Lds { .. } | Named::Memory(_) => self.other_operands += 1,
            _ => {}
        }
    }
}

/// Tightens the options of the scale operands of a scaled matrix instruction.
#[inline(never)]
fn keep_scales_low(instruction: &Instruction, values: &mut [Value]) {
    for (operand, info) in instruction.described_operands() {
        if let (Some(scale), OperandName::ScaleA | OperandName::ScaleB) =
            (operand.virtual_register(), info.name)
        {
            let options = &mut values[scale.id() as usize].options;
            *options = options.below(options.end().min(options.in_low_bank().end()));
        }
    }
}

/// Whether a vector memory instruction writes LDS.
pub(super) fn loads_to_lds(instruction: &Instruction) -> bool {
    instruction.is(OpcodeFlags::TO_LDS) || instruction.has(Modifier::Lds)
}

/// Removes the markers, and returns each with the index of the instruction that now follows it.
fn take_markers(instructions: &mut Vec<Instruction>) -> Vec<(NodeId, Marker)> {
    let (mut markers, mut kept) = (Vec::new(), 0);
    instructions.retain(|instruction| {
        let marker = Marker::of(instruction);
        markers.extend(marker.map(|marker| (kept, marker)));
        kept += u32::from(marker.is_none());
        marker.is_none()
    });
    markers
}
