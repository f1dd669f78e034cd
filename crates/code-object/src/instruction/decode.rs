//! Finds the form that some machine code has, and reads its fields.

use std::sync::OnceLock;

use gpu_arch::{
    Bits, Codec, DualHalf, Encoding, Form, Modifier, Opcode, OperandField, OperandKinds, Processor,
    ValueType,
};
use isa::{Half, Instruction, Operand, Register};
use rustc_hash::FxHashMap;

use super::Machine;
use super::constant::{Constant, LITERAL, Literal, WIDE_LITERAL, inline_operand, literal_operand};
use super::register::{FIRST_VECTOR, scalar_register};
use super::unused::unused_bits;

/// Modifiers that LLVM prints even at their defaults.
const ALWAYS_SHOWN: [Modifier; 9] = [
    Modifier::Dim,
    Modifier::DppCtrl,
    Modifier::Dpp8,
    Modifier::RowMask,
    Modifier::BankMask,
    Modifier::DstSel,
    Modifier::DstUnused,
    Modifier::Src0Sel,
    Modifier::Src1Sel,
];

/// A processor's forms, by the place and value of their opcode field.
pub(crate) struct Decoder {
    opcode_fields: Vec<Bits>,
    forms: FxHashMap<(Bits, u32), Vec<(Opcode, Form)>>,
    /// The size of the shortest form that starts with each value of the six bits that name a format.
    shortest: [Option<u8>; 64],
}

impl Decoder {
    /// The processor's decoder, which is built on first use.
    pub(crate) fn of(processor: Processor) -> &'static Self {
        static DECODERS: [OnceLock<Decoder>; Processor::ALL.len()] =
            [const { OnceLock::new() }; Processor::ALL.len()];
        DECODERS[processor as usize].get_or_init(|| Self::new(processor))
    }

    fn new(processor: Processor) -> Self {
        let mut decoder =
            Self { opcode_fields: Vec::new(), forms: FxHashMap::default(), shortest: [None; 64] };
        for opcode in processor.opcodes() {
            for &form in opcode.forms() {
                let (field, bytes) = (form.layout().opcode, form.layout().bytes);
                let shortest = &mut decoder.shortest[form.word() as u32 as usize >> 26];
                *shortest = Some(shortest.map_or(bytes, |known| known.min(bytes)));
                if !decoder.opcode_fields.contains(&field) {
                    decoder.opcode_fields.push(field);
                }
                decoder
                    .forms
                    .entry((field, field.get(form.word())))
                    .or_default()
                    .push((opcode, form));
            }
        }
        decoder
    }

    /// The most particular form that matches, but for unused bits: a DPP form wins over the plain one
    /// that it extends, and a scaled product over its prefix.
    fn find(&self, word: u128, is_second_half: bool) -> Option<(Opcode, Form)> {
        let buckets = self
            .opcode_fields
            .iter()
            .filter_map(|&field| self.forms.get(&(field, field.get(word))));
        let is_match = |(opcode, form): &&(Opcode, Form)| {
            let layout = form.layout();
            let differing = (word ^ form.word()) & layout.mask;
            // No unused bit lies among those that name the format.
            differing as u32 >> 26 == 0
                && (differing == 0 || differing & !unused_bits(*opcode, layout) == 0)
                && matches!(layout.half, Some(DualHalf::Y | DualHalf::WideY)) == is_second_half
        };
        let rank = |(_, form): &&(Opcode, Form)| {
            (form.layout().bytes, form.matches(word), form.layout().mask.count_ones())
        };
        buckets.flatten().filter(is_match).max_by_key(rank).copied()
    }

    /// The bytes that an instruction which cannot be decoded takes, going by its format.
    pub(crate) fn size_of_unknown(&self, first_dword: u32) -> usize {
        self.shortest[first_dword as usize >> 26].unwrap_or(4).into()
    }

    /// The instruction that `code` starts with, and its size. A branch target is a signed offset.
    pub(crate) fn decode(&self, machine: Machine, code: &[u8]) -> Option<(Instruction, usize)> {
        let mut start = [0; 16];
        let available = code.len().min(16);
        start[..available].copy_from_slice(&code[..available]);
        let word = u128::from_le_bytes(start);
        let (opcode, form) = self.find(word, false)?;
        let bytes = usize::from(form.layout().bytes);
        let mut reader =
            Reader { machine, word, rest: code.get(bytes..)?, literal_bytes: 0, first_dst: 0 };
        let mut instruction = reader.instruction(opcode, form)?;
        if form.layout().half.is_some() {
            let (opcode, form) = self.find(word, true)?;
            reader.first_dst = instruction.dsts().first()?.register()?.base();
            instruction = instruction.with_dual(reader.instruction(opcode, form)?);
        }
        Some((instruction, bytes + reader.literal_bytes))
    }
}

struct Reader<'a> {
    machine: Machine,
    word: u128,
    /// The code after the word, where a literal would be.
    rest: &'a [u8],
    literal_bytes: usize,
    /// The destination of a pair's first half.
    first_dst: u32,
}

impl Reader<'_> {
    fn instruction(&mut self, opcode: Opcode, form: Form) -> Option<Instruction> {
        let layout = form.layout();
        // Where `op_sel` can pick the halves it does, as LLVM prints by default.
        let op_sel = layout.modifier(Modifier::OpSel).map_or(0, |field| field.place(-1));
        let half_bits = layout
            .operands()
            .iter()
            .filter_map(|field| field.high_half)
            .fold(0, |all, bit| all | 1 << bit);
        let names_halves = layout.operands().iter().any(|field| self.is_high_half(field))
            && self.word & half_bits & !op_sel != 0;
        let mut operands = smallvec::SmallVec::<[Operand; 6]>::new();
        for field in layout.operands() {
            let mut operand = self.operand(
                field,
                opcode.operands()[usize::from(field.index)].value_type,
                self.machine.dwords(opcode, layout, field, self.word),
            )?;
            if names_halves
                && (field.high_half.is_some() && self.is_vgpr(field) || self.is_high_half(field))
            {
                operand = operand.with_half(if self.is_set(field.high_half) {
                    Half::High
                } else {
                    Half::Low
                });
            }
            if self.is_set(field.absolute) {
                operand = operand.abs();
            }
            if self.is_set(field.sign_extend) {
                operand = operand.sext();
            }
            operands.push(if self.is_set(field.negate) { -operand } else { operand });
        }
        let mut instruction = Instruction::new(opcode, &operands);
        for field in layout.modifiers() {
            let value = field.get(self.word);
            if value != i64::from(field.default) || ALWAYS_SHOWN.contains(&field.modifier) {
                instruction.set_modifier(field.modifier, value as i32);
            }
        }
        let has = |wanted| opcode.encodings().any(|encoding| encoding == wanted);
        let needs_suffix = match layout.encoding {
            Encoding::Native => false,
            Encoding::E32 => has(Encoding::E64),
            Encoding::E64 => has(Encoding::E32),
            _ => true,
        };
        Some(if needs_suffix { instruction.with_encoding(layout.encoding) } else { instruction })
    }

    fn is_set(&self, bit: Option<u8>) -> bool {
        bit.is_some_and(|bit| self.word >> bit & 1 != 0)
    }

    /// A short encoding's bit for the half lies within the field, and counts only for a VGPR.
    fn is_high_half(&self, field: &OperandField) -> bool {
        let is_apart = |bit| field.bits.place(u32::MAX) >> bit & 1 == 0;
        self.is_set(field.high_half)
            && (self.is_vgpr(field) || field.high_half.is_some_and(is_apart))
    }

    fn is_vgpr(&self, field: &OperandField) -> bool {
        field.codec == Codec::Vector || field.bits.get(self.word) >= FIRST_VECTOR
    }

    fn operand(
        &mut self,
        field: &OperandField,
        value_type: ValueType,
        dwords: u32,
    ) -> Option<Operand> {
        let half_bit = field.high_half.filter(|_| self.is_vgpr(field)).map_or(0, |bit| 1 << bit);
        let (value, unused) = (field.bits.get(self.word & !half_bit), 32 - field.bits.width());
        let is_alternate = self.is_set(field.alternate);
        let code = match field.codec {
            Codec::Unsigned => return Some(value.into()),
            Codec::Signed | Codec::Label => {
                return Some(((value << unused) as i32 >> unused).into());
            }
            Codec::Attribute => return Some(u32::from((value as u8).rotate_left(2)).into()),
            Codec::Off => return Some(Operand::OFF),
            Codec::Vcc => return Some(Register::vcc(self.machine.wave_size).into()),
            Codec::Literal => return self.literal(value_type == ValueType::F64, value_type),
            Codec::Vector if is_alternate && !field.kinds.contains(OperandKinds::AGPR) => value,
            Codec::Vector => FIRST_VECTOR + value,
            Codec::DualDst => FIRST_VECTOR + (value << 1 | !self.first_dst & 1),
            Codec::ScalarPair => value << 1,
            Codec::ScalarQuad => value << 2,
            _ => value,
        };
        let processor = self.machine.processor;
        let (kind, operand) = if let Some(index) = code.checked_sub(FIRST_VECTOR) {
            let (kind, register) = if is_alternate || !field.kinds.contains(OperandKinds::VGPR) {
                (OperandKinds::AGPR, Register::agpr(index, dwords))
            } else {
                (OperandKinds::VGPR, Register::vgpr(index, dwords))
            };
            (kind, (index + dwords <= processor.limits().vgprs).then_some(register.into())?)
        } else if code == LITERAL || code == WIDE_LITERAL && self.machine.has_wide_literals() {
            let operand = self.literal(code == WIDE_LITERAL, value_type)?;
            let constant = Constant::new(operand.value(), value_type)?;
            let has_short_form = constant.inline_code().is_some()
                || matches!(constant.literal(true), Literal::Dword(_));
            let operand = match code {
                WIDE_LITERAL if value_type == ValueType::I64 && has_short_form => {
                    operand.wide_literal()
                }
                _ if constant.inline_code().is_some() => operand.literal(),
                _ => operand,
            };
            (OperandKinds::LITERAL, operand)
        } else if let Some(operand) = inline_operand(code, value_type) {
            (OperandKinds::INLINE, operand)
        } else {
            (OperandKinds::SGPR, scalar_register(processor, code, dwords)?.into())
        };
        field.kinds.contains(kind).then_some(operand)
    }

    fn literal(&mut self, is_wide: bool, value_type: ValueType) -> Option<Operand> {
        let (literal, bytes) = if is_wide {
            (Literal::Qword(u64::from_le_bytes(*self.rest.first_chunk()?)), 8)
        } else {
            (Literal::Dword(u32::from_le_bytes(*self.rest.first_chunk()?)), 4)
        };
        self.literal_bytes = self.literal_bytes.max(bytes);
        Some(literal_operand(literal, value_type))
    }
}
