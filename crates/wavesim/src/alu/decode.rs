//! From an arithmetic instruction's mnemonic and operands to its parts.

use gpu_arch::{
    Encoding, ImplicitRegisters, Modifier, NumberFormat, OpcodeFlags, OperandName, ValueType,
};
use smallvec::SmallVec;

use super::{
    Arithmetic, convert, division,
    formulas::{self, CLASS, DOT_FORMATS, FLOAT_DOT, FUSED, FUSED_SINGLE, INTEGER_DOT, MOVE},
    number::Type,
    part::{Field, Formula, Input, Output, Part, Place, Rest},
};
use crate::{
    lanes::Dpp,
    operands::{Located, Operands},
    registers::{EXEC, SCC, VCC},
};

/// A mnemonic taken apart: `v_mad_co_u64_u32` is of family `mad`, from `u32` to `u64`.
pub(super) struct Decoder<'a> {
    pub operands: &'a Operands<'a>,
    pub sources: SmallVec<[Located; 4]>,
    pub family: String,
    pub types: SmallVec<[Type; 3]>,
    pub from: Type,
    pub to: Type,
    /// It works on one value and writes SGPRs.
    pub scalar: bool,
}

/// The instruction's arithmetic, and whether it is scalar. `None` if it is not implemented.
pub(crate) fn decode(operands: &Operands) -> Option<(Arithmetic, bool)> {
    let decoder = Decoder::new(operands)?;
    let mut parts = decoder.parts()?;
    let mut sets_scc = false;
    let writes_scc = operands.opcode.implicit_writes().contains(ImplicitRegisters::SCC);
    let carry = operands.named(OperandName::CarryOut);
    if carry.is_some() || writes_scc && operands.named(OperandName::Dst).is_some() {
        let field = match &carry {
            Some(carry) => operands.lane_bit(carry)?,
            None => Field::new(Place::Scalar(SCC), 32),
        };
        match formulas::flag_of(&decoder.family, decoder.signed()) {
            Some(formula) => {
                parts.push(Part { formula, output: Output::new(field, Type::BIT), ..parts[0] });
            }
            None => sets_scc = true,
        }
    }
    let dpp = Dpp::decode(operands)?.map(Box::new);
    Some((Arithmetic { parts, sets_scc, dpp }, decoder.scalar))
}

impl<'a> Decoder<'a> {
    fn new(operands: &'a Operands<'a>) -> Option<Self> {
        let mnemonic = operands.opcode.mnemonic();
        let mut words: SmallVec<[&str; 8]> = mnemonic.split('_').collect();
        let scalar = words.contains(&"s");
        let mut types = SmallVec::<[Type; 3]>::new();
        if words.last()?.starts_with("ubyte") {
            words.pop();
            types.push(Type::Unsigned(8));
        }
        while let Some(ty) = Type::named(words.last()?, operands.processor()) {
            words.pop();
            types.insert(0, ty);
        }
        let (to, from) = (*types.first()?, *types.last()?);
        if to == Type::F32 && matches!(words[1..], ["mul" | "mad" | "fma", "legacy"]) {
            words[2] = "dx9_zero";
        }
        words.retain(|word| !matches!(*word, "v" | "s" | "dual" | "co" | "nc" | "num" | "legacy"));
        let family = words.join("_");
        Some(Self { operands, sources: operands.sources(), family, types, from, to, scalar })
    }

    fn signed(&self) -> bool {
        matches!(self.from, Type::Signed(_))
    }

    fn formula(&self, family: &str) -> Option<Formula> {
        if self.from.is_float() || self.to.is_float() {
            formulas::of_floats(family)
        } else {
            formulas::of_integers(family, self.signed(), self.from.bits())
        }
    }

    fn parts(&self) -> Option<Vec<Part>> {
        let family = self.family.as_str();
        match family.split_once('_') {
            Some(("cmp" | "cmpx" | "cmpk", relation)) => self.compare(relation),
            Some(("pk", family)) => self.packed(family),
            Some(("fma" | "mad", mix @ ("mix" | "mixlo" | "mixhi"))) => self.mixed(mix),
            _ if family.starts_with("dot") => self.dot(),
            _ if family.ends_with("exec") => self.change_exec(),
            _ if family == "perm_pk16" => convert::look_up(self),
            _ if family == "swap" => self.swap(),
            _ if convert::is_packing(family) => convert::packing(self),
            _ => Some(vec![self.single(family)?]),
        }
    }

    pub(super) fn destination(&self) -> Option<Located> {
        self.operands.named(OperandName::Dst)
    }

    /// The bits of source `index` that SDWA, `op_sel` or `byte_sel` pick, if it holds `bits`.
    pub(super) fn selected(&self, index: usize, ty: Type, bits: u32) -> Option<Field> {
        let operands = self.operands;
        let whole = operands.field(self.sources.get(index)?, ty)?;
        let sdwa = [Modifier::Src0Sel, Modifier::Src1Sel].get(index);
        let byte = operands.modifier(Modifier::ByteSel).or_else(|| {
            let ubyte = operands.opcode.mnemonic().split_once("ubyte");
            ubyte.and_then(|(_, byte)| byte.parse().ok())
        });
        Some(match sdwa.and_then(|&key| operands.modifier(key)) {
            Some(select) => sdwa_field(whole, select),
            None if bits == 8 && whole.bits == 32 => {
                whole.element(byte.unwrap_or(operands.value(Modifier::OpSel)) & 3, 8)
            }
            None if bits == 16 && whole.bits == 32 => {
                let high = operands.bit(Modifier::OpSel, index) || self.family == "cvt_hi";
                whole.element(high.into(), 16)
            }
            None => Field { bits: bits.min(whole.bits), ..whole },
        })
    }

    pub(super) fn source(&self, index: usize, ty: Type) -> Option<Input> {
        let located = self.sources.get(index)?;
        if located.info.value_type == ValueType::LaneMask {
            return Some(Input::new(self.operands.lane_bit(located)?, Type::BIT));
        }
        // The 16-bit constants of SOPK are extended as the mnemonic's type says.
        if self.scalar
            && matches!(self.family.split('_').next()?, "movk" | "cmovk" | "addk" | "mulk" | "cmpk")
            && !self.to.is_float()
            && let Some(value) = located.operand.int()
        {
            let field = Field::new(Place::Constant(value as u64), 16);
            return Some(Input { sext: self.signed(), ..Input::new(field, ty) });
        }
        Some(Operands::input(located, self.selected(index, ty, ty.bits())?, ty))
    }

    /// The destination as a whole, or the `bits` of it that modifiers pick.
    pub(super) fn output(&self, ty: Type, bits: u32) -> Option<Output> {
        let operands = self.operands;
        let whole = operands.field(&self.destination()?, ty)?;
        let mut output = Output::new(whole, ty);
        output.clamp = operands.value(Modifier::Clamp) != 0;
        output.scale = [1.0, 2.0, 4.0, 0.5][operands.value(Modifier::Omod) as usize & 3];
        if let Some(select) = operands.modifier(Modifier::DstSel) {
            let unused = operands.modifier(Modifier::DstUnused).unwrap_or(2) as usize;
            output.field = sdwa_field(whole, select);
            output.rest = *[Rest::Zero, Rest::SignExtend, Rest::Keep].get(unused)?;
        } else if bits == 8 && whole.bits == 32 {
            let byte = operands.modifier(Modifier::ByteSel);
            output.field =
                whole.element(byte.unwrap_or(operands.value(Modifier::OpSel) >> 2) & 3, 8);
        } else if bits == 16 && whole.bits == 32 && !self.clears_high_half() {
            output.field =
                whole.element(operands.bit(Modifier::OpSel, self.sources.len()).into(), 16);
        }
        Some(output)
    }

    /// On gfx9, 16-bit operations that predate `op_sel` write the whole register.
    fn clears_high_half(&self) -> bool {
        let opcode = self.operands.opcode;
        let old = opcode.encodings().any(|encoding| encoding == Encoding::E32)
            && !matches!(self.family.as_str(), "mac" | "madak" | "madmk")
            || opcode.mnemonic().contains("legacy");
        self.scalar || old && self.operands.processor().operand_rules().old_16_bit_clears_high_half
    }

    fn old_destination(&self) -> Option<Input> {
        Some(Input::new(self.output(self.to, self.to.bits())?.field, self.to))
    }

    /// An operation with one result.
    fn single(&self, family: &str) -> Option<Part> {
        let Self { operands, from, to, .. } = *self;
        let bytewise = matches!(family, "sad" | "sad_hi" | "msad" | "lerp");
        let type_of = |index| match (family, index) {
            // These pick their own parts of whole dwords.
            _ if bytewise || family.starts_with("pack_") => Type::U32,
            ("mad", 2) => to,
            ("trig_preop", 1) => Type::Unsigned(5),
            ("ldexp", 1) => Type::Signed(from.bits().min(32)),
            _ => from,
        };
        let mut inputs: SmallVec<[Input; 4]> = (0..self.sources.len())
            .map(|index| self.source(index, type_of(index)))
            .collect::<Option<_>>()?;
        let scc = Input::new(Field::new(Place::Scalar(SCC), 1), Type::BIT);
        let table = Input::constant(operands.value(Modifier::Bitop3).into());
        match family {
            "addk" | "mulk" | "bitset0" | "bitset1" | "fmac" | "fmac_dx9_zero" | "mac" => {
                inputs.push(self.old_destination()?);
            }
            "cmov" | "cmovk" => inputs.extend([self.old_destination()?, scc]),
            "cselect" | "addc" | "subb" | "add_ci" | "sub_ci" if self.scalar => inputs.push(scc),
            "cndmask" if inputs.len() == 2 => inputs.push(vcc()),
            "div_fmas" => inputs.push(vcc()),
            "mbcnt_lo" | "mbcnt_hi" | "permlane_idx_gen" => {
                inputs.push(Input::new(Field::new(Place::LaneIndex, 32), Type::U32));
            }
            "bitop2" => inputs.extend([Input::constant(0), table]),
            "bitop3" => inputs.push(table),
            _ => {}
        }
        let formula = match family {
            "bfe" if self.scalar => self.formula("scalar_bfe")?,
            "cvt_hi" => formulas::CONVERT,
            "movrels" | "movreld" | "movrelsd" => MOVE,
            "div_fmas" if to == Type::F32 => {
                formulas::real(|inputs| division::finish(inputs, 32.0))
            }
            "div_fmas" => formulas::real(|inputs| division::finish(inputs, 64.0)),
            _ => self.formula(family)?,
        };
        let output = match family {
            "bitcmp0" | "bitcmp1" => Output::new(Field::new(Place::Scalar(SCC), 32), Type::BIT),
            _ if bytewise => self.output(Type::U32, 32)?,
            _ => self.output(to, to.bits())?,
        };
        Some(Part::new(formula, &inputs, from.bits(), output))
    }

    fn compare(&self, relation: &str) -> Option<Vec<Part>> {
        let (formula, inputs) = if relation == "class" {
            let value = Input { ty: self.from.raw(), ..self.source(0, self.from)? };
            (CLASS, [value, self.source(1, Type::Unsigned(16))?, Input::constant(0)])
        } else {
            let relation = Input::constant(formulas::relation(relation)?);
            let formula = formulas::comparison(self.from.is_float(), self.signed());
            (formula, [self.source(0, self.from)?, self.source(1, self.from)?, relation])
        };
        let mut fields = SmallVec::<[Field; 2]>::new();
        if let Some(destination) = self.destination() {
            fields.push(self.operands.lane_bit(&destination)?);
        }
        if self.operands.opcode.is(OpcodeFlags::CMPX) {
            fields.push(Field::new(Place::LaneBit(EXEC), 1));
        } else if self.scalar {
            fields.push(Field::new(Place::Scalar(SCC), 32));
        }
        let part =
            |field| Part::new(formula, &inputs, self.from.bits(), Output::new(field, Type::BIT));
        Some(fields.into_iter().map(part).collect())
    }

    /// Two operations, on the halves that `op_sel` and `op_sel_hi` pick.
    fn packed(&self, family: &str) -> Option<Vec<Part>> {
        let Self { operands, from: ty, .. } = *self;
        let whole = self.output(ty, 32)?;
        let half = |upper: u32| {
            let select = [
                operands.value(Modifier::OpSel),
                operands.modifier(Modifier::OpSelHi).unwrap_or(7),
            ];
            let source = |index: usize, select: u32| {
                let field = operands.field(self.sources.get(index)?, ty)?;
                let replicated = ty.bits() == 32
                    && !matches!(field.place, Place::Vector(_))
                    && operands.processor().operand_rules().packed_f32_repeats_scalars;
                let field =
                    field.element(if replicated { 0 } else { select >> index & 1 }, ty.bits());
                let neg = operands.bit([Modifier::NegLo, Modifier::NegHi][upper as usize], index);
                Some(Input { neg, ..Input::new(field, ty) })
            };
            let output = Output { field: whole.field.element(upper, ty.bits()), ..whole };
            let mut inputs: SmallVec<[Input; 4]> = match family {
                "mov" => [source(upper as usize, select[0])].into_iter().collect::<Option<_>>()?,
                _ => (0..self.sources.len())
                    .map(|index| source(index, select[upper as usize]))
                    .collect::<Option<_>>()?,
            };
            if family == "fmac" {
                inputs.push(Input::new(output.field, ty));
            }
            Some(Part::new(self.formula(family)?, &inputs, ty.bits(), output))
        };
        Some(vec![half(0)?, half(1)?])
    }

    /// A single-precision FMA in which `op_sel_hi` marks the sources that have 16 bits.
    fn mixed(&self, mix: &str) -> Option<Vec<Part>> {
        let operands = self.operands;
        let narrow = if self.from == Type::F32 { Type::F16 } else { self.from };
        let source = |index| {
            let ty = if operands.bit(Modifier::OpSelHi, index) { narrow } else { Type::F32 };
            self.source(index, ty)
        };
        let mut output = self.output(self.to, 32)?;
        output.field = output.field.element((mix == "mixhi").into(), self.to.bits());
        // The manuals and LLVM round an f16 result twice.
        let formula = if self.to == Type::F16 { FUSED_SINGLE } else { FUSED };
        Some(vec![Part::new(formula, &[source(0)?, source(1)?, source(2)?], 32, output)])
    }

    fn dot(&self) -> Option<Vec<Part>> {
        let Self { operands, from, to, .. } = *self;
        let whole = |index| {
            let field = operands.field(self.sources.get(index)?, from)?;
            Some(Input::new(field, Type::U32))
        };
        let mut addend = match self.sources.len() {
            2 => self.old_destination()?,
            _ => self.source(2, to)?,
        };
        let mut output = self.output(to, to.bits())?;
        let negated = operands.value(Modifier::NegLo);
        let (formula, shape) = if from.is_float() {
            let index = |ty| DOT_FORMATS.iter().position(|format| Type::Float(*format) == ty);
            let of_a = *self.types.get(1)?;
            let formats = index(of_a)? | index(from)? << 8 | index(to)? << 16;
            let mut negations = negated & 3 | (operands.value(Modifier::NegHi) & 3) << 2;
            if from == Type::Float(NumberFormat::F16) && operands.value(Modifier::OpSel) & 3 != 0 {
                return None;
            }
            for (index, source) in self.sources.iter().take(2).enumerate() {
                negations ^= u32::from(source.operand.is_neg()) * (5 << index);
            }
            addend = Input { ty: to.raw(), neg: addend.neg != (negated & 4 != 0), ..addend };
            output.ty = to.raw();
            (FLOAT_DOT, formats as u32 | negations << 24)
        } else {
            (INTEGER_DOT, from.bits() | (if self.signed() { 3 } else { negated & 3 }) << 8)
        };
        if from.is_float() && output.clamp {
            return None;
        }
        Some(vec![Part::new(formula, &[whole(0)?, whole(1)?, addend], shape, output)])
    }

    /// `s_*_saveexec` and `s_*_wrexec`.
    fn change_exec(&self) -> Option<Vec<Part>> {
        let (family, kind) = self.family.rsplit_once('_')?;
        let (ty, bits) = (self.from, self.from.bits());
        let exec = Field::new(Place::Scalar(EXEC), bits);
        let inputs = [self.source(0, ty)?, Input::new(exec, ty)];
        let changed = Part::new(self.formula(family)?, &inputs, bits, Output::new(exec, ty));
        let output = self.output(ty, bits)?;
        let saved = match kind {
            "saveexec" => Part::new(MOVE, &inputs[1..], bits, output),
            _ => Part { output, ..changed },
        };
        Some(vec![changed, saved])
    }

    fn swap(&self) -> Option<Vec<Part>> {
        let [a, b] = self.operands.all[..] else { return None };
        let copy = |from: &Located, to: &Located| {
            let input = Input::new(self.operands.field(from, self.from)?, self.from);
            let output = Output::new(self.operands.field(to, self.from)?, self.from);
            Some(Part::new(MOVE, &[input], 32, output))
        };
        Some(vec![copy(&a, &b)?, copy(&b, &a)?])
    }
}

fn vcc() -> Input {
    Input::new(Field::new(Place::LaneBit(VCC), 1), Type::BIT)
}

fn sdwa_field(whole: Field, select: u32) -> Field {
    match select {
        0..4 => whole.element(select, 8),
        4..6 => whole.element(select - 4, 16),
        _ => whole,
    }
}
