//! Seeded instructions for a form. Some are invalid on purpose, such as misaligned tuples.

use fastrand::Rng;
use wavesmith::gpu_arch::{
    Codec, DualHalf, Encoding, Form, Generation, ImplicitRegisters, Modifier, ModifierField,
    Opcode, OpcodeFlags, OperandField, OperandKinds as Kinds, OperandName, Processor, ValueType,
};
use wavesmith::isa::{Half, Instruction, Operand, Register};

/// How far an instruction strays from plain registers and default modifiers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Variety {
    Plain,
    Varied,
}

pub(super) fn instruction(
    opcode: Opcode,
    form: Form,
    variety: Variety,
    rng: &mut Rng,
) -> Instruction {
    let own = half(opcode, form, variety, 0, rng);
    let (partner_half, is_first) = match form.layout().half {
        None => return own,
        Some(DualHalf::X) => (DualHalf::Y, true),
        Some(DualHalf::Y) => (DualHalf::X, false),
        Some(DualHalf::WideX) => (DualHalf::WideY, true),
        Some(_) => (DualHalf::WideX, false),
    };
    let forms = opcode
        .processor()
        .opcodes()
        .flat_map(|opcode| opcode.forms().iter().map(move |&form| (opcode, form)));
    let mut partners: Vec<_> =
        forms.filter(|(_, form)| form.layout().half == Some(partner_half)).collect();
    partners.retain(|(opcode, _)| !is_spurious(*opcode));
    if variety == Variety::Plain {
        partners.retain(|(opcode, _)| opcode.mnemonic() == "v_dual_add_f32");
    }
    let (opcode, form) = partners[rng.usize(..partners.len())];
    let partner = half(opcode, form, variety, 3, rng);
    if is_first { own.with_dual(partner) } else { partner.with_dual(own) }
}

/// A plain instruction in true16 syntax, if the form has 16-bit VGPR operands.
pub(super) fn with_halves(opcode: Opcode, form: Form, rng: &mut Rng) -> Option<Instruction> {
    let (fields, mut instruction) =
        (form.layout().operands(), instruction(opcode, form, Variety::Plain, rng));
    for (operand, field) in instruction.operands_mut().iter_mut().zip(fields) {
        if field.high_half.is_some() {
            *operand = operand.with_half(if rng.bool() { Half::High } else { Half::Low });
        }
    }
    fields.iter().any(|field| field.high_half.is_some()).then_some(instruction)
}

/// LLVM gives gfx1250 two VOPD opcodes that its manual lacks, and checks their register banks
/// wrongly.
pub(super) fn is_spurious(opcode: Opcode) -> bool {
    opcode.processor() == Processor::Gfx1250 && opcode.mnemonic().starts_with("v_dual_dot2acc")
}

/// One operation, whose plain VGPRs lie in register bank `bank`.
fn half(opcode: Opcode, form: Form, variety: Variety, bank: u32, rng: &mut Rng) -> Instruction {
    let layout = form.layout();
    let operand = |field: &OperandField| match variety {
        Variety::Varied if !misleads_llvm(opcode, field) && rng.u8(..3) > 0 => {
            varied_operand(opcode, field, rng)
        }
        _ => plain_operand(opcode, field, bank),
    };
    let operands: Vec<_> = layout.operands().iter().map(operand).collect();
    let mut instruction = Instruction::new(opcode, &operands);
    for field in layout.modifiers() {
        let pinned = field.get(form.word());
        let is_needed = pinned != i64::from(field.default)
            || matches!(field.modifier, Modifier::DppCtrl | Modifier::Dpp8 | Modifier::Dim);
        if field.modifier == Modifier::Dmask {
            let channels =
                if opcode.is(OpcodeFlags::GATHER) { 1 } else { layout.operands()[0].dwords };
            instruction.set_modifier(field.modifier, (1 << channels) - 1);
        } else if variety == Variety::Varied && rng.u8(..3) == 0 {
            let varied = field.place(modifier_value(opcode, field, rng));
            let word = varied & !layout.selectors | form.word() & layout.selectors;
            instruction.set_modifier(field.modifier, field.get(word) as i32);
        } else if is_needed {
            instruction.set_modifier(field.modifier, pinned as i32);
        }
    }
    if variety == Variety::Varied
        && instruction.has(Modifier::Dmask)
        && !opcode.is(OpcodeFlags::ATOMIC)
    {
        vary_channels(&mut instruction, rng);
    }
    let has_suffix = opcode.encodings().any(|encoding| encoding != layout.encoding)
        && (variety == Variety::Plain || layout.encoding == Encoding::Sdwa || rng.bool());
    if has_suffix { instruction.with_encoding(layout.encoding) } else { instruction }
}

/// Gives an image instruction any channels, and data of a size that may or may not suit them.
fn vary_channels(instruction: &mut Instruction, rng: &mut Rng) {
    if !instruction.is(OpcodeFlags::GATHER) {
        instruction.set_modifier(Modifier::Dmask, rng.i32(1..16));
    }
    instruction.operands_mut()[0] = Register::vgpr(200, rng.u32(1..=4)).into();
}

/// Operands that stay plain, because LLVM 22 accepts wrong ones or misencodes right ones.
fn misleads_llvm(opcode: Opcode, field: &OperandField) -> bool {
    match opcode.operands()[usize::from(field.index)].name {
        // It forgets the one-scalar limit of two of the three wide shifts on gfx1250.
        OperandName::Src1 if opcode.is(OpcodeFlags::WIDE_SHIFT) => true,
        // It takes `null` as a barrier's number.
        OperandName::Src0 if opcode.is(OpcodeFlags::NAMED_BARRIER) => true,
        // It drops `sc1` from atomics that return to AGPRs, and lets C and D of f8f6f4 overlap.
        OperandName::Dst => {
            opcode.is(OpcodeFlags::ATOMIC) || opcode.mnemonic().contains("x64_f8f6f4")
        }
        OperandName::Src2 => opcode.mnemonic().contains("x64_f8f6f4"),
        _ => false,
    }
}

fn plain_operand(opcode: Opcode, field: &OperandField, bank: u32) -> Operand {
    let (dwords, vector) = (u32::from(field.dwords), 40 * (u32::from(field.index) % 6) + bank);
    match field.codec {
        Codec::Vcc => Register::VCC.part(0, dwords).into(),
        Codec::Off => Operand::OFF,
        Codec::Literal => 0x1234.into(),
        Codec::Unsigned | Codec::Signed | Codec::Label | Codec::Attribute => 1.into(),
        _ if field.kinds.contains(Kinds::VGPR) => Register::vgpr(vector, dwords).into(),
        _ if field.kinds.contains(Kinds::AGPR) => Register::agpr(vector, dwords).into(),
        _ if opcode.is(OpcodeFlags::NAMED_BARRIER) && field.kinds.contains(Kinds::INLINE) => {
            Register::M0.into()
        }
        _ if opcode.is(OpcodeFlags::WAIT) => Register::NULL.into(),
        _ => Register::sgpr(16, dwords).into(),
    }
}

fn varied_operand(opcode: Opcode, field: &OperandField, rng: &mut Rng) -> Operand {
    let info = opcode.operands()[usize::from(field.index)];
    let (dwords, largest) = (u32::from(field.dwords), i64::from(field.bits.largest()));
    let all = [Kinds::SGPR, Kinds::VGPR, Kinds::AGPR, Kinds::INLINE, Kinds::LITERAL];
    let kinds: Vec<_> = all.into_iter().filter(|&kind| field.kinds.contains(kind)).collect();
    let mut base = |limit: u32, alignment: u32| {
        let base = rng.u32(..=limit - dwords);
        if rng.u8(..16) == 0 { base } else { base - base % alignment }
    };
    let (vector, scalar) =
        (base(256, dwords.clamp(1, 2)), base(102, dwords.next_power_of_two().min(4)));
    let mut operand = match rng.choice(kinds) {
        Some(Kinds::VGPR) => Register::vgpr(vector, dwords).into(),
        Some(Kinds::AGPR) => Register::agpr(vector, dwords).into(),
        Some(Kinds::SGPR) if dwords <= 2 && rng.u8(..4) == 0 => {
            named_register(opcode, info.name, dwords, rng).into()
        }
        Some(Kinds::SGPR) => Register::sgpr(scalar, dwords).into(),
        Some(Kinds::INLINE) => inline_constant(info.value_type, rng),
        Some(_) if field.codec == Codec::Literal && info.value_type == ValueType::F16 => {
            i32::from(rng.u16(..)).into()
        }
        Some(_) => literal(info.value_type, rng),
        None if info.name == OperandName::Attribute => rng.i64(0..4 * 33).into(),
        None if info.name == OperandName::Parameter => rng.i64(0..3).into(),
        None if info.name == OperandName::ExportTarget => [0, 7, 8, 12, 15][rng.usize(..5)].into(),
        None if field.codec == Codec::Unsigned => rng.i64(0..=largest).into(),
        None if field.codec == Codec::Signed => rng.i64(!(largest >> 1)..=largest >> 1).into(),
        None => return plain_operand(opcode, field, 0),
    };
    // Folding a sign into a constant and setting a bit for it are both right; LLVM does either.
    if operand.int().is_some() || operand.register().is_none() && opcode.is(OpcodeFlags::DUAL) {
        return operand;
    }
    if field.absolute.is_some() && rng.u8(..4) == 0 {
        operand = operand.abs();
    }
    if field.sign_extend.is_some() && operand.register().is_some() && rng.u8(..4) == 0 {
        operand = operand.sext();
    }
    if field.negate.is_some() && rng.u8(..4) == 0 { -operand } else { operand }
}

fn named_register(opcode: Opcode, name: OperandName, dwords: u32, rng: &mut Rng) -> Register {
    let mut names = vec![Register::ttmp(4, dwords)];
    // LLVM counts `vcc_lo` twice when it is also read implicitly.
    if !opcode.implicit_reads().contains(ImplicitRegisters::VCC) {
        names.push(Register::VCC.part(0, dwords));
    }
    let is_alu =
        !opcode.is(OpcodeFlags::PERMUTE) && matches!(name, OperandName::Src0 | OperandName::Src1);
    if is_alu {
        names.push(Register::EXEC.part(0, dwords));
        names.extend((dwords == 1).then_some(Register::M0));
        names.extend(
            (opcode.processor().generation() >= Generation::Gfx11).then_some(Register::NULL),
        );
    }
    names[rng.usize(..names.len())]
}

fn inline_constant(value_type: ValueType, rng: &mut Rng) -> Operand {
    let floats = [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0];
    let is_short_integer = matches!(value_type, ValueType::I16 | ValueType::SplatF16);
    if is_short_integer || rng.bool() {
        rng.i32(-16..=64).into()
    } else {
        floats[rng.usize(..floats.len())].into()
    }
}

fn literal(value_type: ValueType, rng: &mut Rng) -> Operand {
    match value_type {
        ValueType::F16 | ValueType::Bf16 | ValueType::F32 | ValueType::F64 if rng.bool() => {
            (f64::from(rng.i8(..)) + 0.25).into()
        }
        ValueType::I16 | ValueType::F16 | ValueType::Bf16 => rng.i32(-0x8000..0x1_0000).into(),
        ValueType::I64 if rng.bool() => rng.i64(..).into(),
        _ => rng.i64(-1 << 31..1 << 32).into(),
    }
}

fn modifier_value(opcode: Opcode, field: &ModifierField, rng: &mut Rng) -> i64 {
    // Quad permutations, row shifts and rotations, mirrors, and broadcasts of a row or a wave.
    let controls = [0x1b, 0xe4, 0x101, 0x11f, 0x128, 0x140, 0x141, 0x142, 0x130, 0x153, 0x165];
    match field.modifier {
        Modifier::DppCtrl => controls[rng.usize(..controls.len())],
        Modifier::DstSel | Modifier::Src0Sel | Modifier::Src1Sel => rng.i64(0..=6),
        Modifier::DstUnused | Modifier::MatrixAScaleFmt | Modifier::MatrixBScaleFmt => {
            rng.i64(0..=2)
        }
        // LLVM has no names for the higher hints of some instructions.
        Modifier::Th if opcode.is(OpcodeFlags::ATOMIC) => rng.i64(0..=1),
        Modifier::Th if opcode.mnemonic() == "tensor_stop" => 0,
        Modifier::Th => rng.i64(0..=6) & field.range().end(),
        Modifier::Fi => 1,
        // LLVM lacks the three-register gathers that `d16` with `tfe` would need.
        Modifier::Tfe if opcode.is(OpcodeFlags::GATHER) => 0,
        _ => rng.i64(field.range()),
    }
}
