//! Encodes a program's instructions, most of which repeat an earlier one but for a few numbers.
//!
//! Operands of one [`Class`] fit the same fields. So once `v_add_u32 v1, s2, v3` is encoded,
//! `v_add_u32 v7, s4, v0` is the same word with three fields changed.

use gpu_arch::{
    Codec, Layout, Limits, Modifier, Opcode, OpcodeClass, OpcodeFlags, OperandField, OperandKinds,
};
use isa::{Instruction, Operand, RegisterKind, Value};
use rustc_hash::FxHashMap;

use super::{
    Machine,
    constant::inline_integer,
    encode::{Encoded, encode},
    misfit::Refusal,
    register::scalar_alignment,
    rules,
};

/// The most operands of an instruction that can follow a pattern.
const MAX_OPERANDS: usize = 6;
/// About as many shapes as a kernel has.
const USUAL_SHAPES: usize = 200;

/// A sort of operand, with its number of registers in the low six bits.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Class(u8);

impl Class {
    /// An operand that only an equal one can replace.
    const FIXED: Self = Self(1);
    const INLINE_INTEGER: Self = Self(2);
    const VGPRS: u8 = 1 << 6;
    const AGPRS: u8 = 2 << 6;
    const SGPRS: u8 = 3 << 6;
}

/// The registers of one kind that any field for that kind can hold.
#[derive(Clone, Copy, Default)]
struct File {
    class: u8,
    available: u32,
    /// The bits that must be clear in the base of a pair, and of a longer run.
    misalignment: [u8; 2],
}

/// The [`File`] of each [`RegisterKind`]. Trap and special registers have empty ones.
struct Files([File; 5]);

impl Files {
    fn new(limits: &Limits) -> Self {
        let mut files = [File::default(); _];
        let vector = |class, available| File {
            class,
            available,
            misalignment: [limits.aligned_tuples.into(); 2],
        };
        let misalignment = [2, 3].map(|count| scalar_alignment(count) as u8 - 1);
        files[RegisterKind::Scalar as usize] =
            File { class: Class::SGPRS, available: limits.sgprs, misalignment };
        files[RegisterKind::Vector as usize] = vector(Class::VGPRS, limits.vgprs);
        files[RegisterKind::Accumulator as usize] = vector(Class::AGPRS, limits.agprs);
        Self(files)
    }

    /// The class of an operand that is not fixed, and the low byte of its source code.
    #[inline(always)]
    fn classify(&self, operand: Operand) -> Option<(Class, u8)> {
        if operand.is_modified() || operand.is_literal() {
            return None;
        }
        let Some(register) = operand.register() else {
            return Some((Class::INLINE_INTEGER, inline_integer(operand.int()?)? as u8));
        };
        let (file, base, count) =
            (&self.0[register.kind() as usize], register.base(), register.count());
        let is_aligned =
            count == 1 || count < 64 && base as u8 & file.misalignment[usize::from(count > 2)] == 0;
        (is_aligned && base + count <= file.available)
            .then_some((Class(file.class | count as u8), base as u8))
    }
}

/// What decides an instruction's form, packed for a quick lookup.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    /// A byte for each operand's class, above the opcode's index.
    operation: u64,
    /// A hash of the modifiers, without the values of offsets.
    modifiers: u32,
}

/// A byte for each operand, the first lowest: the low byte of its source code, or zero if it is fixed.
type Codes = u64;

fn is_offset(modifier: Modifier) -> bool {
    matches!(modifier, Modifier::Offset | Modifier::Offset0 | Modifier::Offset1)
}

/// An encoded instruction that others of its shape can follow.
struct Pattern<'p> {
    instruction: &'p Instruction,
    layout: &'static Layout,
    fields: &'static [OperandField],
    encoded: Encoded,
    codes: Codes,
    /// The bits of `codes` that may differ.
    variable: Codes,
    /// How far each operand's code is shifted down, for fields that leave out its low bits.
    dropped_bits: [u8; MAX_OPERANDS],
    /// A bit for each fixed operand.
    fixed: u8,
}

pub(crate) struct Encoder<'p> {
    machine: Machine,
    files: Files,
    /// Indices into `patterns`.
    shapes: FxHashMap<Shape, usize>,
    patterns: Vec<Pattern<'p>>,
}

impl<'p> Encoder<'p> {
    pub(crate) fn new(machine: Machine) -> Self {
        Self {
            machine,
            files: Files::new(machine.processor.limits()),
            shapes: FxHashMap::with_capacity_and_hasher(USUAL_SHAPES, Default::default()),
            patterns: Vec::with_capacity(USUAL_SHAPES),
        }
    }

    /// Appends the operation of `instruction`, which is `opcode`, to `code`.
    #[inline(never)]
    pub(crate) fn append(
        &mut self,
        opcode: Opcode,
        instruction: &'p Instruction,
        code: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let shaped = self.shape(opcode, instruction);
        if let Some((shape, codes)) = shaped
            && let Some(&known) = self.shapes.get(&shape)
            && let pattern = &self.patterns[known]
            && let Some(word) = pattern.adapt(self.machine, instruction, codes)
        {
            pattern.encoded.append_with(word, code);
            return Ok(());
        }
        self.encode_afresh(opcode, instruction, shaped, code)
    }

    #[inline(never)]
    fn encode_afresh(
        &mut self,
        opcode: Opcode,
        instruction: &'p Instruction,
        shaped: Option<(Shape, Codes)>,
        code: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let encoded = encode(self.machine, opcode, instruction)?;
        encoded.append_to(code);
        if let Some(((shape, codes), layout)) = shaped.zip(encoded.layout)
            && is_typical(opcode, instruction)
        {
            let pattern = Pattern::new(instruction, layout, encoded, codes, &self.files);
            let index = *self.shapes.entry(shape).or_insert(self.patterns.len());
            match self.patterns.get_mut(index) {
                Some(known) => *known = pattern,
                None => self.patterns.push(pattern),
            }
        }
        Ok(())
    }

    /// The shape and codes of an instruction that could follow a pattern.
    #[inline(always)]
    fn shape(&self, opcode: Opcode, instruction: &Instruction) -> Option<(Shape, Codes)> {
        let operands = instruction.operands();
        if operands.len() > MAX_OPERANDS
            || instruction.dual().is_some()
            || instruction.encoding().is_some()
            || opcode.processor() != self.machine.processor
        {
            return None;
        }
        let (mut classes, mut codes) = (0, 0);
        for &operand in operands.iter().rev() {
            let (class, code) = self.files.classify(operand).unwrap_or((Class::FIXED, 0));
            (classes, codes) = (classes << 8 | u64::from(class.0), codes << 8 | Codes::from(code));
        }
        let modifiers = instruction.modifiers().iter().fold(0u32, |hash, &(key, value)| {
            let value = if is_offset(key) { 0 } else { value as u32 };
            hash.wrapping_mul(0x9e37).wrapping_add(value << 8 | key as u32)
        });
        Some((Shape { operation: classes << 16 | opcode.index() as u64, modifiers }, codes))
    }
}

/// Whether every instruction of the same shape takes the same form, and obeys the same rules.
fn is_typical(opcode: Opcode, instruction: &Instruction) -> bool {
    // An SGPR that is read twice takes the constant bus only once.
    let sources = instruction.srcs();
    let repeats_a_scalar = (1..sources.len()).any(|index| {
        let scalar = sources[index].register().filter(|register| !register.is_vector());
        scalar.is_some() && sources[..index].iter().any(|earlier| earlier.register() == scalar)
    });
    // A field that also names a half holds only the low registers.
    let is_short = |field: &OperandField| {
        field.high_half.is_some_and(|bit| field.bits.place(u32::MAX) >> bit & 1 != 0)
    };
    let mut fields = opcode.forms().iter().flat_map(|form| form.layout().operands());
    !(repeats_a_scalar || opcode.is(OpcodeFlags::GWS) || fields.any(is_short))
}

impl<'p> Pattern<'p> {
    fn new(
        instruction: &'p Instruction,
        layout: &'static Layout,
        encoded: Encoded,
        codes: Codes,
        files: &Files,
    ) -> Self {
        let mut pattern = Self {
            instruction,
            layout,
            fields: layout.operands(),
            encoded,
            codes,
            variable: 0,
            dropped_bits: [0; _],
            fixed: 0,
        };
        for (index, (field, &operand)) in
            layout.operands().iter().zip(instruction.operands()).enumerate()
        {
            match files.classify(operand).map(|(class, _)| dropped_bits(field, class)) {
                Some(Some(dropped)) => {
                    pattern.variable |= 0xff << (8 * index);
                    pattern.dropped_bits[index] = dropped;
                }
                Some(None) => {}
                None => pattern.fixed |= 1 << index,
            }
        }
        pattern
    }

    /// The word of `other`, which has the same shape and these `codes`, if it can be derived.
    #[inline(always)]
    fn adapt(&self, machine: Machine, other: &Instruction, codes: Codes) -> Option<u128> {
        let (mut word, mut changes) = (self.encoded.word, self.codes ^ codes);
        if changes & !self.variable != 0 || self.fixed != 0 && !self.has_fixed_operands_of(other) {
            return None;
        }
        for (field, &dropped) in self.fields.iter().zip(&self.dropped_bits) {
            word ^= field.bits.place(u32::from(changes as u8) >> dropped);
            changes >>= 8;
        }
        if !(other.modifiers().is_empty() && self.instruction.modifiers().is_empty()) {
            word = self.with_offsets_of(other, word)?;
        }
        if other.class() == Some(OpcodeClass::Matrix) {
            rules::check_accumulator(machine.processor, other).ok()?;
        }
        Some(word)
    }

    fn has_fixed_operands_of(&self, other: &Instruction) -> bool {
        let mut pairs = self.instruction.operands().iter().zip(other.operands()).enumerate();
        pairs.all(|(index, (&own, &other))| self.fixed >> index & 1 == 0 || is_same(own, other))
    }

    /// `word` with the offsets of `other`, if its modifiers differ in nothing else.
    #[inline(never)]
    fn with_offsets_of(&self, other: &Instruction, mut word: u128) -> Option<u128> {
        let own = self.instruction.modifiers();
        for (&old, &new @ (key, value)) in own.iter().zip(other.modifiers()) {
            if old != new {
                // A scalar access takes another form when its offset is zero.
                let may_differ = old.0 == key && is_offset(key) && !other.class()?.is_scalar();
                let field = self.layout.modifier(key).filter(|_| may_differ)?;
                let value = Some(value.into()).filter(|&value| field.holds(value))?;
                word = word & !field.place(-1) | field.place(value);
            }
        }
        (own.len() == other.modifiers().len()).then_some(word)
    }
}

/// How many low bits of a source code `field` leaves out, unless it holds an operand of this `class`
/// as a plain number.
fn dropped_bits(field: &OperandField, class: Class) -> Option<u8> {
    match field.codec {
        Codec::ScalarPair => Some(1),
        Codec::ScalarQuad => Some(2),
        Codec::Unsigned | Codec::Signed | Codec::Label | Codec::Attribute => None,
        _ if class == Class::INLINE_INTEGER && !field.kinds.contains(OperandKinds::INLINE) => None,
        _ => Some(0),
    }
}

/// Plus and minus zero are equal, but have different codes.
fn is_same(a: Operand, b: Operand) -> bool {
    let sign =
        |operand: Operand| matches!(operand.value(), Value::Float(x) if x.is_sign_negative());
    a == b && sign(a) == sign(b)
}
