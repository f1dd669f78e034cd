//! Fits an instruction into the first of its opcode's forms that holds it.

use gpu_arch::{
    Codec, DualHalf, Encoding, Form, Layout, Limits, Modifier, Opcode, OpcodeClass, OpcodeFlags,
    OperandField, OperandInfo, OperandKinds, OperandName, RegisterFile, Role, ValueType,
};
use isa::{Half, Instruction, Operand, Register, RegisterKind, Value};

use super::constant::{Constant, LITERAL, Literal, WIDE_LITERAL};
use super::misfit::{Misfit, Refusal};
use super::register::{has_any_size, scalar_code, vector_code};
use super::{Machine, rules};

/// Modifiers that call for a form that has them even when they are zero.
const CHOOSE_AN_ENCODING: [Modifier; 11] = {
    use Modifier::*;
    [DppCtrl, Dpp8, RowMask, BankMask, DstSel, DstUnused, Src0Sel, Src1Sel, OpSel, OpSelHi, ByteSel]
};

/// An instruction's machine code. A branch's offset is left zero.
#[derive(Clone, Copy, Default)]
pub(crate) struct Encoded {
    pub(super) word: u128,
    bytes: u8,
    pub(super) literal: Option<Literal>,
    /// Its layout, unless it is a VOPD pair.
    pub(super) layout: Option<&'static Layout>,
}

impl Encoded {
    pub(crate) fn append_to(&self, code: &mut Vec<u8>) {
        self.append_with(self.word, code);
    }

    /// Appends it with `word` in place of its own.
    #[inline]
    pub(super) fn append_with(&self, word: u128, code: &mut Vec<u8>) {
        let end = code.len() + usize::from(self.bytes);
        code.extend_from_slice(&word.to_le_bytes());
        code.truncate(end);
        match self.literal {
            Some(Literal::Dword(bits)) => code.extend_from_slice(&bits.to_le_bytes()),
            Some(Literal::Qword(bits)) => code.extend_from_slice(&bits.to_le_bytes()),
            None => {}
        }
    }
}

/// Encodes the operation of `instruction`, which is `opcode`.
pub(crate) fn encode(
    machine: Machine,
    opcode: Opcode,
    instruction: &Instruction,
) -> Result<Encoded, Refusal> {
    if opcode.processor() != machine.processor {
        return Err(Misfit::ForeignOpcode.into());
    }
    if opcode.is(OpcodeFlags::DUAL) || instruction.dual().is_some() {
        return encode_pair(machine, instruction);
    }
    let attempt = |&form: &Form| {
        let encoded = fit(machine, opcode, form, instruction, Encoded::default())?;
        if opcode.class().is_vector_alu() {
            rules::check_vector_alu(machine, opcode, instruction, &encoded)?;
        } else if opcode.is(OpcodeFlags::NAMED_BARRIER) {
            rules::check_barrier_number(instruction)?;
        } else if opcode.is(OpcodeFlags::WAIT) {
            rules::check_wait(instruction)?;
        }
        Ok(Encoded { layout: Some(form.layout()), ..encoded })
    };
    let mut likely = opcode.forms().iter().filter(|form| has_shape(form.layout(), instruction));
    likely
        .find_map(|form| attempt(form).ok())
        .map_or_else(|| first_fit(opcode.forms().iter().map(attempt)), Ok)
}

/// A quick test that rules out most forms that do not fit.
fn has_shape(layout: &Layout, instruction: &Instruction) -> bool {
    let fits = |(field, operand): (&OperandField, &Operand)| match operand.register() {
        Some(register) if register.is_vector() => register.count() == u32::from(field.dwords),
        _ => field.kinds != OperandKinds::VGPR,
    };
    layout.operands().len() == instruction.operands().len()
        && layout.operands().iter().zip(instruction.operands()).all(fits)
}

/// The first success, or else the refusal that came closest.
fn first_fit(attempts: impl Iterator<Item = Result<Encoded, Refusal>>) -> Result<Encoded, Refusal> {
    let mut closest: Option<Refusal> = None;
    for attempt in attempts {
        match attempt {
            Ok(encoded) => return Ok(encoded),
            Err(refusal) if closest.is_none_or(|best| refusal.closeness() > best.closeness()) => {
                closest = Some(refusal)
            }
            Err(_) => {}
        }
    }
    Err(closest.unwrap_or(Misfit::NoSuchEncoding.into()))
}

fn encode_pair(machine: Machine, x: &Instruction) -> Result<Encoded, Refusal> {
    let y = x.dual().filter(|_| machine.wave_size == 32).ok_or(Misfit::BadPair)?;
    let add = |instruction: &Instruction, half, so_far| {
        let opcode = instruction
            .opcode()
            .filter(|opcode| opcode.processor() == machine.processor)
            .ok_or(Misfit::BadPair)?;
        let form = opcode.forms().iter().find(|form| form.layout().half == Some(half));
        fit(machine, opcode, *form.ok_or(Misfit::BadPair)?, instruction, so_far)
    };
    let formats = [(DualHalf::X, DualHalf::Y), (DualHalf::WideX, DualHalf::WideY)];
    first_fit(formats.into_iter().map(|(first, second)| {
        let encoded = add(y, second, add(x, first, Encoded::default())?)?;
        if x.shares_banks_with(y, machine.processor, first == DualHalf::WideX) {
            return Err(Misfit::BankConflict.into());
        }
        rules::check_constant_bus(machine, &[x, y], &encoded, 2)?;
        Ok(encoded)
    }))
}

/// Adds `instruction`, in one form, to the other half of its pair or to nothing.
fn fit(
    machine: Machine,
    opcode: Opcode,
    form: Form,
    instruction: &Instruction,
    so_far: Encoded,
) -> Result<Encoded, Refusal> {
    let layout = form.layout();
    if !is_allowed(layout, instruction) {
        return Err(Misfit::NoSuchEncoding.into());
    }
    if layout.operands().len() != instruction.operands().len() {
        return Err(Misfit::OperandCount(layout.operands().len()).into());
    }
    let word = so_far.word | with_modifiers(form, instruction.modifiers())?;
    let encoded = Encoded { word, bytes: layout.bytes, ..so_far };
    let (limits, is_image) = (machine.processor.limits(), opcode.class() == OpcodeClass::Image);
    let mut fitter =
        Fitter { machine, limits, opcode, is_image, layout, encoded, vgpr_selectors: 0 };
    let infos = opcode.operands();
    for (position, (field, &operand)) in
        layout.operands().iter().zip(instruction.operands()).enumerate()
    {
        let placed = fitter.place(field, &infos[usize::from(field.index)], operand);
        placed.map_err(|misfit| Refusal { misfit, operand: Some(position) })?;
    }
    if fitter.encoded.word & fitter.vgpr_selectors != 0 {
        return Err(Misfit::MixedFiles.into());
    }
    Ok(fitter.encoded)
}

/// Whether the instruction's suffix and lane permutation allow a form.
fn is_allowed(layout: &Layout, instruction: &Instruction) -> bool {
    let suits_suffix = match (instruction.encoding(), layout.encoding) {
        (None, _) | (Some(Encoding::E32), Encoding::Native) => true,
        (Some(forced), encoding) => forced == encoding,
    };
    let has_permutation = || {
        [Modifier::DppCtrl, Modifier::Dpp8]
            .into_iter()
            .any(|key| layout.modifier(key).is_some() && instruction.modifier(key).is_some())
    };
    suits_suffix
        && (!matches!(layout.encoding, Encoding::Dpp | Encoding::E64Dpp) || has_permutation())
}

fn with_modifiers(form: Form, modifiers: &[(Modifier, i32)]) -> Result<u128, Misfit> {
    let (layout, pinned) = (form.layout(), form.word());
    let mut word = pinned & !layout.selectors;
    for &(modifier, value) in modifiers {
        match layout.modifier(modifier) {
            Some(field) if field.holds(value.into()) => {
                word = word & !field.place(-1) | field.place(value.into())
            }
            Some(field) => {
                let (min, max) = field.range().into_inner();
                return Err(Misfit::ModifierRange { modifier, min, max });
            }
            None if value == 0 && !CHOOSE_AN_ENCODING.contains(&modifier) => {}
            None => return Err(Misfit::UnknownModifier(modifier)),
        }
    }
    let wrong = (word ^ pinned) & layout.selectors;
    if wrong != 0
        && let Some(field) = layout.modifiers().iter().find(|field| field.place(-1) & wrong != 0)
    {
        return Err(Misfit::WrongModifier(field.modifier));
    }
    Ok(word)
}

/// Places operands in a form, one by one.
struct Fitter {
    machine: Machine,
    limits: &'static Limits,
    opcode: Opcode,
    is_image: bool,
    layout: &'static Layout,
    encoded: Encoded,
    /// AGPR selector bits that some VGPR operand needs clear.
    vgpr_selectors: u128,
}

impl Fitter {
    fn place(
        &mut self,
        field: &OperandField,
        info: &OperandInfo,
        operand: Operand,
    ) -> Result<(), Misfit> {
        let value = match (operand.value(), field.codec) {
            (Value::Register(register), _) => {
                self.place_switches(field, operand)?;
                if register.is_vector() {
                    self.vector_register(field, info, register)?
                } else {
                    self.scalar_register(field, info, register)?
                }
            }
            (
                Value::Int(value),
                Codec::Unsigned | Codec::Signed | Codec::Label | Codec::Attribute,
            ) => {
                self.place_switches(field, operand)?;
                number(field, value)?
            }
            (Value::Int(_) | Value::Float(_), _) => {
                self.constant(field, info.value_type, operand)?
            }
            (Value::Label(_), Codec::Label) | (Value::Off, Codec::Off) => 0,
            (Value::Off, _) => return Err(Misfit::Kind(field.kinds)),
            _ => return Err(Misfit::Unresolved),
        };
        self.encoded.word |= field.bits.place(value);
        Ok(())
    }

    #[inline]
    fn place_switches(&mut self, field: &OperandField, operand: Operand) -> Result<(), Misfit> {
        if operand.is_modified() { self.place_modified(field, operand) } else { Ok(()) }
    }

    fn place_modified(&mut self, field: &OperandField, operand: Operand) -> Result<(), Misfit> {
        let switches = [
            (operand.is_neg(), field.negate),
            (operand.is_abs(), field.absolute),
            (operand.is_sext(), field.sign_extend),
        ];
        for (is_wanted, bit) in switches {
            if is_wanted {
                self.encoded.word |= 1 << bit.ok_or(Misfit::InputModifier)?;
            }
        }
        if let Some(half) = operand.half() {
            // A short encoding keeps the half within the number of a VGPR.
            let is_apart = |bit: &u8| field.bits.place(u32::MAX) >> bit & 1 == 0;
            let bit = field
                .high_half
                .filter(|bit| operand.file() == Some(RegisterFile::Vector) || is_apart(bit));
            self.encoded.word |=
                u128::from(half == Half::High) << bit.ok_or(Misfit::InputModifier)?;
        }
        Ok(())
    }

    #[inline]
    fn vector_register(
        &mut self,
        field: &OperandField,
        info: &OperandInfo,
        register: Register,
    ) -> Result<u32, Misfit> {
        let limits = self.limits;
        let is_vgpr = register.kind() == RegisterKind::Vector;
        let (kind, available) = if is_vgpr {
            (OperandKinds::VGPR, limits.vgprs)
        } else {
            (OperandKinds::AGPR, limits.agprs)
        };
        if !field.kinds.contains(kind) {
            return Err(Misfit::Kind(field.kinds));
        }
        let may_vary = self.is_image || self.machine.wave_size != limits.wave_size;
        if register.count() != u32::from(field.dwords) || may_vary {
            self.check_size(field, info, register)?;
        }
        if register.indices().end > available {
            return Err(Misfit::NoSuchRegister);
        }
        if register.base() % 2 == 1 && limits.aligned_tuples && self.must_be_even(register) {
            return Err(Misfit::Misaligned { alignment: 2 });
        }
        if let Some(bit) = field.alternate {
            *if is_vgpr { &mut self.vgpr_selectors } else { &mut self.encoded.word } |= 1 << bit;
        }
        let code = vector_code(register);
        if field.high_half.is_some_and(|bit| field.bits.place(code) >> bit & 1 != 0) {
            return Err(Misfit::HighRegister);
        }
        Ok(code >> u32::from(field.codec == Codec::DualDst))
    }

    fn must_be_even(&self, register: Register) -> bool {
        match register.count() {
            1 => self.opcode.is(OpcodeFlags::GWS),
            // The 96-bit transposing loads alone may start anywhere.
            count => count != 3 || !self.opcode.is(OpcodeFlags::TRANSPOSE),
        }
    }

    fn scalar_register(
        &mut self,
        field: &OperandField,
        info: &OperandInfo,
        register: Register,
    ) -> Result<u32, Misfit> {
        let is_vcc = field.codec == Codec::Vcc && register.part(0, 1) == Register::VCC_LO;
        let kind = if is_vcc { OperandKinds::VCC } else { OperandKinds::SGPR };
        let is_misplaced =
            register.is_read_only() && (info.role != Role::Src || field.bits.width() < 8);
        if !field.kinds.contains(kind) || is_misplaced {
            return Err(Misfit::Kind(field.kinds));
        }
        self.check_size(field, info, register)?;
        if field.codec == Codec::Vector {
            self.encoded.word |= field.alternate.map_or(0, |bit| 1 << bit);
        }
        let code = scalar_code(self.machine.processor, register)?;
        Ok(match field.codec {
            Codec::ScalarPair => code >> 1,
            Codec::ScalarQuad => code >> 2,
            _ => code,
        })
    }

    fn check_size(
        &self,
        field: &OperandField,
        info: &OperandInfo,
        register: Register,
    ) -> Result<(), Misfit> {
        let dwords = self.machine.dwords(self.opcode, self.layout, field, self.encoded.word);
        // On gfx9, only an image's descriptor says how many coordinates there are.
        let is_unsized =
            || self.is_image && self.layout.bytes == 8 && info.name == OperandName::Address;
        let fits = register.count() == dwords || has_any_size(register) || is_unsized();
        if fits { Ok(()) } else { Err(Misfit::Size(dwords)) }
    }

    fn constant(
        &mut self,
        field: &OperandField,
        value_type: ValueType,
        operand: Operand,
    ) -> Result<u32, Misfit> {
        if !field.kinds.intersects(OperandKinds::INLINE | OperandKinds::LITERAL) {
            return Err(Misfit::Kind(field.kinds));
        }
        let mut constant = Constant::new(operand.value(), value_type).ok_or(Misfit::Constant)?;
        // The short formats have no modifier bits, so the constant itself is changed.
        let is_short = self.layout.encoding == Encoding::E32
            || matches!(self.layout.half, Some(DualHalf::X | DualHalf::Y));
        if is_short && (operand.is_neg() || operand.is_abs()) {
            constant = constant.with_sign(operand).ok_or(Misfit::InputModifier)?;
        } else {
            self.place_switches(field, operand)?;
        }
        if field.kinds.contains(OperandKinds::INLINE)
            && !operand.is_literal()
            && let Some(code) = constant.inline_code()
        {
            if field.codec == Codec::Vector {
                self.encoded.word |= field.alternate.map_or(0, |bit| 1 << bit);
            }
            return Ok(code);
        }
        if !field.kinds.contains(OperandKinds::LITERAL) {
            return Err(Misfit::Kind(field.kinds));
        }
        let has_wide_literals = self.machine.has_wide_literals() && self.layout.bytes == 4;
        // `v_fmaak_f64` and `v_fmamk_f64` always carry 64 bits.
        let is_always_wide = value_type == ValueType::F64
            && self.layout.operands().iter().any(|field| field.codec == Codec::Literal);
        let literal = if is_always_wide || operand.is_wide_literal() && value_type == ValueType::I64
        {
            constant.wide_literal()
        } else {
            constant.literal(has_wide_literals)
        };
        if self.encoded.literal.replace(literal).is_some_and(|earlier| earlier != literal) {
            return Err(Misfit::TwoLiterals);
        }
        match literal {
            Literal::Dword(_) => Ok(LITERAL),
            Literal::Qword(_) if has_wide_literals => Ok(WIDE_LITERAL),
            Literal::Qword(_) => Err(Misfit::Constant),
        }
    }
}

fn number(field: &OperandField, value: i64) -> Result<u32, Misfit> {
    let largest = i64::from(field.bits.largest());
    let (min, max) = match field.codec {
        Codec::Signed => (!(largest >> 1), largest >> 1),
        // A `simm16` may be written either way.
        _ if field.bits.width() == 16 => (i16::MIN.into(), largest),
        _ => (0, largest),
    };
    match field.codec {
        _ if !(min..=max).contains(&value) => Err(Misfit::Range { min, max }),
        Codec::Attribute => Ok((value as u8).rotate_right(2).into()),
        _ => Ok(value as u32),
    }
}
