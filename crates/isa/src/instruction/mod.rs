//! One record of a program: an operation with whatever is attached to it.

mod access;
mod annotations;
mod attached;
mod dual;
mod parts;

use std::num::NonZeroU32;

use gpu_arch::{
    Encoding, Modifier, Opcode, OpcodeClass, OpcodeFlags, OperandInfo, OperandName, Role,
};
pub use parts::{
    AddressPattern, Allocation, BodyLocation, Dependency, Directive, LockOperation,
    ModelledAddresses, SourceLocation, Text,
};
use smallvec::SmallVec;

use crate::{CoexecCategory, InstructionStatus, Label, Operand, WaitCount};

/// An operation, a label, a directive, a wait, nops or a comment, or any mixture of them.
///
/// The parts take effect in this order: label, directive, wait, nops, MODE switch, operation.
/// Constructors make one part; `with_` methods add to a value, `add_` and `set_` methods in place.
/// Four operands, two modifiers, a wait, nops and one control-op tag need no heap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instruction {
    opcode: Option<Opcode>,
    encoding: Option<Encoding>,
    dst_count: u8,
    operands: SmallVec<[Operand; 4]>,
    modifiers: SmallVec<[(Modifier, i32); 2]>,
    wait: WaitCount,
    nops: u16,
    mode: Option<u8>,
    lock: Option<LockOperation>,
    /// One more than its id.
    inner_control_op: Option<NonZeroU32>,
    peeked_stall: u16,
    peeked_additional: u16,
    rare: Option<Box<Rare>>,
}

/// The parts that most instructions lack.
#[derive(Clone, Debug, Default, PartialEq)]
struct Rare {
    label: Option<Label>,
    directive: Option<Box<Directive>>,
    dual: Option<Box<Instruction>>,
    /// Destinations, then sources.
    extras: SmallVec<[Operand; 2]>,
    extra_dst_count: usize,
    addresses: Option<ModelledAddresses>,
    source: Option<SourceLocation>,
    notes: Option<Box<Notes>>,
}

/// The parts that even memory accesses and labels mostly lack.
#[derive(Clone, Debug, Default, PartialEq)]
struct Notes {
    allocations: Vec<Allocation>,
    comments: SmallVec<[Text; 1]>,
    warnings: Vec<Text>,
    outer_control_ops: Vec<u32>,
    referenced_argument: Option<Text>,
    status: Option<Box<InstructionStatus>>,
    jump_targets: Box<[Label]>,
    has_fixed_distance: bool,
    has_fixed_offset: bool,
}

impl Instruction {
    /// An operation with all its operands in printed order. The opcode table says which are
    /// destinations.
    #[inline]
    pub fn new(opcode: Opcode, operands: &[Operand]) -> Self {
        let mut instruction = Self::default();
        instruction.set_operation(opcode, operands);
        instruction
    }

    /// Gives it the operation that [`Self::new`] makes, and keeps its other parts.
    pub fn set_operation(&mut self, opcode: Opcode, operands: &[Operand]) {
        self.opcode = Some(opcode);
        // Copying a slice of unknown length is a library call, which costs more than the copy.
        self.operands = match *operands {
            [a, b] => SmallVec::from_buf_and_len([a, b, b, b], 2),
            [a, b, c] => SmallVec::from_buf_and_len([a, b, c, c], 3),
            _ => SmallVec::from_slice(operands),
        };
        self.dst_count = mark_destinations(&mut self.operands, Rows::new(opcode, operands));
    }

    /// An operation. Destinations that the opcode also reads are marked as in/out.
    pub fn op(opcode: Opcode, dsts: &[Operand], srcs: &[Operand]) -> Self {
        let mut operands: SmallVec<[Operand; 4]> = dsts.iter().chain(srcs).copied().collect();
        let rows = Rows::new(opcode, &operands);
        mark_destinations(&mut operands[..dsts.len()], rows);
        Self { opcode: Some(opcode), dst_count: dsts.len() as u8, operands, ..Self::default() }
    }

    /// An operation that reads and writes all its operands, such as `v_swap_b32`.
    pub fn inout(opcode: Opcode, operands: &[Operand]) -> Self {
        let mut instruction = Self::op(opcode, operands, &[]);
        instruction.operands.iter_mut().for_each(|operand| *operand = operand.inout());
        instruction
    }

    /// Its opcode, if it has an operation.
    #[inline]
    pub fn opcode(&self) -> Option<Opcode> {
        self.opcode
    }

    /// Its opcode's class.
    #[inline]
    pub fn class(&self) -> Option<OpcodeClass> {
        self.opcode.map(Opcode::class)
    }

    /// Whether it has an opcode with all of `flags`.
    #[inline]
    pub fn is(&self, flags: OpcodeFlags) -> bool {
        self.opcode.is_some_and(|opcode| opcode.is(flags))
    }

    /// Destinations, then sources, as printed.
    #[inline]
    pub fn operands(&self) -> &[Operand] {
        &self.operands
    }

    /// The printed operands, for editing. See also [`Self::for_each_operand_mut`].
    #[inline]
    pub fn operands_mut(&mut self) -> &mut [Operand] {
        &mut self.operands
    }

    /// The printed destinations, in/out ones included.
    #[inline]
    pub fn dsts(&self) -> &[Operand] {
        &self.operands[..self.dst_count.into()]
    }

    /// The printed sources.
    #[inline]
    pub fn srcs(&self) -> &[Operand] {
        &self.operands[self.dst_count.into()..]
    }

    /// Each printed operand with its row of the opcode table, skipping absent optional ones.
    #[inline]
    pub fn described_operands(&self) -> impl Iterator<Item = (Operand, &'static OperandInfo)> {
        let (mut operands, mut rows) = (self.operands.iter(), self.rows());
        std::iter::from_fn(move || Some((*operands.next()?, rows.next()?)))
    }

    /// The operand that serves as `name`.
    pub fn operand(&self, name: OperandName) -> Option<Operand> {
        let index = self.rows().position(|row| row.name == name)?;
        self.operands.get(index).copied()
    }

    /// Where it branches to.
    #[inline]
    pub fn branch_target(&self) -> Option<Label> {
        self.operands.last()?.label().filter(|_| self.class() == Some(OpcodeClass::Branch))
    }

    /// Its modifiers, in the order set.
    #[inline]
    pub fn modifiers(&self) -> &[(Modifier, i32)] {
        &self.modifiers
    }

    /// A modifier's value, if it is set.
    #[inline]
    pub fn modifier(&self, key: Modifier) -> Option<i32> {
        self.modifiers.iter().find(|(known, _)| *known == key).map(|&(_, value)| value)
    }

    /// Whether a modifier is set and not zero.
    #[inline]
    pub fn has(&self, key: Modifier) -> bool {
        self.modifier(key).is_some_and(|value| value != 0)
    }

    /// Sets a modifier, replacing any earlier value.
    pub fn set_modifier(&mut self, key: Modifier, value: i32) {
        match self.modifiers.iter_mut().find(|(known, _)| *known == key) {
            Some((_, slot)) => *slot = value,
            None => self.modifiers.push((key, value)),
        }
    }

    /// This with a modifier set.
    #[must_use]
    #[inline]
    pub fn with(mut self, key: Modifier, value: i32) -> Self {
        self.set_modifier(key, value);
        self
    }

    /// This with a bare modifier, such as `offen`.
    #[must_use]
    #[inline]
    pub fn with_flag(self, key: Modifier) -> Self {
        self.with(key, 1)
    }

    /// The encoding that it must have, if one is forced.
    pub fn encoding(&self) -> Option<Encoding> {
        self.encoding
    }

    /// This with its encoding forced, as by an `_e64` suffix.
    #[must_use]
    pub fn with_encoding(mut self, encoding: Encoding) -> Self {
        self.encoding = Some(encoding);
        self
    }

    /// The second half of a VOPD pair.
    #[inline]
    pub fn dual(&self) -> Option<&Self> {
        self.rare.as_ref()?.dual.as_deref()
    }

    /// This as the first half of a VOPD pair.
    #[must_use]
    pub fn with_dual(mut self, second: Self) -> Self {
        self.rare_mut().dual = Some(Box::new(second));
        self
    }

    /// What it counts as beside a matrix instruction.
    pub fn category(&self) -> CoexecCategory {
        match self.class() {
            None if self.wait.is_empty() => CoexecCategory::NotAnInstruction,
            None => CoexecCategory::Scalar,
            Some(class) if class.is_scalar() => CoexecCategory::Scalar,
            Some(OpcodeClass::Matrix) if self.is(OpcodeFlags::SCALED) => CoexecCategory::XdlScale,
            Some(OpcodeClass::Matrix | OpcodeClass::Dot) => CoexecCategory::Xdl,
            Some(OpcodeClass::Trans) => CoexecCategory::ValuTrans,
            Some(OpcodeClass::Valu) => CoexecCategory::Valu,
            Some(OpcodeClass::Lds) => CoexecCategory::Lds,
            Some(_) => CoexecCategory::Vmem,
        }
    }

    /// Whether it holds nothing but comments and warnings.
    pub fn is_comment_only(&self) -> bool {
        self.opcode.is_none()
            && self.nops == 0
            && self.wait.is_empty()
            && self.mode.is_none()
            && self.lock.is_none()
            && self.defined_label().is_none()
            && self.attached_directive().is_none()
            && self.allocations().is_empty()
    }

    #[inline]
    fn rows(&self) -> Rows {
        self.opcode.map(|opcode| Rows::new(opcode, &self.operands)).unwrap_or_default()
    }

    fn rare_mut(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    #[inline]
    fn notes(&self) -> Option<&Notes> {
        self.rare.as_ref()?.notes.as_deref()
    }

    fn notes_mut(&mut self) -> &mut Notes {
        self.rare_mut().notes.get_or_insert_default()
    }
}

/// Marks the in/out operands. Returns how many destinations `operands` starts with.
#[inline]
fn mark_destinations(operands: &mut [Operand], rows: Rows) -> u8 {
    let mut count = 0;
    for (operand, row) in operands.iter_mut().zip(rows) {
        match row.role {
            Role::Src => break,
            Role::InOut => *operand = operand.inout(),
            _ => {}
        }
        count += 1;
    }
    count
}

/// The table rows of an operation's operands: optional ones go first when some lack.
#[derive(Default)]
struct Rows {
    rest: &'static [OperandInfo],
    absent: usize,
}

impl Rows {
    #[inline]
    fn new(opcode: Opcode, operands: &[Operand]) -> Self {
        let rest = opcode.operands();
        let mut absent = rest.len().saturating_sub(operands.len());
        // A gfx1250 flat atomic may lack its result, its scalar base or both.
        if absent > 0
            && rest.last().is_some_and(|base| base.optional && base.name == OperandName::Base)
            && operands.last().and_then(|last| last.file()) == Some(gpu_arch::RegisterFile::Vector)
        {
            absent -= 1;
        }
        Self { rest, absent }
    }
}

impl Iterator for Rows {
    type Item = &'static OperandInfo;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let row = self.rest.split_off_first()?;
            if self.absent == 0 || !row.optional {
                return Some(row);
            }
            self.absent -= 1;
        }
    }
}
