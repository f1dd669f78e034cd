use code_object::{Misfit, WriteError, decode, encode};
use gpu_arch::{
    Modifier, OperandKinds,
    Processor::{self, *},
};
use isa::{Instruction, Program, Register, operands};

use crate::parse;

/// The dwords are those of `llvm-mc-22 -show-encoding`.
#[test]
fn encodes_as_llvm_does() {
    for (processor, text, expected) in [
        (Gfx908, "v_mfma_f32_4x4x4f16 a[0:3], v[0:1], a[4:5], a[0:3] cbsz:1", "d3ca0100 14020900"),
        (Gfx90a, "global_load_dwordx2 a[2:3], v4, s[6:7] offset:-8 glc", "dc559ff8 02860004"),
        (Gfx942, "v_add_f32 v0, 1.5, v1", "020002ff 3fc00000"),
        (Gfx942, "v_add_f32 v0, v1, s2", "d1010000 00000501"),
        (Gfx942, "v_mul_f32 v0, -|v1|, v2 row_shr:1 bound_ctrl:1", "0a0004fa ff391101"),
        (Gfx942, "v_and_b32_sdwa v0, s1, sext(v2) src1_sel:BYTE_1", "260004f9 09861601"),
        (Gfx942, "v_pk_add_f16 v0, 0x3c00, v1", "d38f4000 180202f2"),
        (Gfx950, "buffer_load_dwordx4 v1, s[4:7], 0 offen sc1 lds", "e05d9000 80010001"),
        (
            Gfx950,
            "v_mfma_scale_f32_16x16x128_f8f6f4 a[0:3], v[4:7], v[8:13], 0, v1, v2 cbsz:4 blgp:2",
            "d3ac0000 00020501 d3ad8c00 42021104",
        ),
        (Gfx1201, "s_load_dwordx2 s[0:1], s[2:3], m0 offset:16", "f4002001 fa000010"),
        (Processor::Gfx1100, "s_waitcnt_vscnt null, 0", "bc7c0000"),
        (Processor::Gfx1100, "v_cvt_f16_f32_e64 v200.h, v1", "d58a40c8 00000101"),
        (Gfx1201, "v_add_f16 v200, v1, v2", "d53200c8 00020501"),
        (Gfx1201, "v_add_f16 v0.h, v1.l, v2.h", "65010501"),
        (Gfx1201, "v_add_f16 v200.h, v1.l, v2.h", "d53250c8 00020501"),
        (
            Gfx1201,
            "v_dual_mov_b32 v0, 0x1234 :: v_dual_add_f32 v3, v1, v2",
            "ca0800ff 00020501 00001234",
        ),
        (
            Gfx1250,
            "v_dual_add_f32 v0, v1, v2 :: v_dual_add_f32 v4, v2, v3",
            "cf104101 00020102 04000300",
        ),
        (Gfx1250, "s_mov_b64 s[0:1], 0x123456789", "be8001fe 23456789 00000001"),
        (
            Gfx1250,
            "flat_atomic_add_u32 v0, v[2:3], v1 th:TH_ATOMIC_RETURN",
            "ec0d407c 00900000 00000002",
        ),
    ] {
        let code = encode(&parse(processor, text)).unwrap();
        let dwords =
            code.as_chunks().0.iter().map(|&dword| format!("{:08x}", u32::from_le_bytes(dword)));
        assert_eq!(dwords.collect::<Vec<_>>().join(" "), expected, "{text}");
        let printed = decode(processor.into(), &code).unwrap().to_string();
        assert_eq!(encode(&parse(processor, &printed)).unwrap(), code, "{printed}");
    }
}

fn misfit(program: &Program) -> Misfit {
    match encode(program) {
        Err(WriteError::Instruction(error)) => error.misfit,
        other => panic!("{program} gave {other:?}"),
    }
}

#[test]
fn refuses_what_the_hardware_cannot_do() {
    let registers_or_inline = OperandKinds::SGPR | OperandKinds::VGPR | OperandKinds::INLINE;
    for (processor, text, expected) in [
        (Gfx942, "v_add_f32 v0, s0, s1", Misfit::ConstantBus(1)),
        (Gfx1201, "v_fma_f32 v0, s0, s1, 0x1234", Misfit::ConstantBus(2)),
        (Gfx1201, "v_lshlrev_b64 v[0:1], s0, s[2:3]", Misfit::ConstantBus(1)),
        (Gfx942, "s_add_u32 s0, 0x1234, 0x5678", Misfit::TwoLiterals),
        (Gfx942, "v_add_f32_e64 v0, 0x1234, v1", Misfit::Kind(registers_or_inline)),
        (Gfx942, "v_add_f16 v0, 1e9, v1", Misfit::Constant),
        (Gfx942, "v_ceil_f64 v[0:1], 1.1", Misfit::Constant),
        (Gfx942, "s_mov_b64 s[0:1], 0x123456789", Misfit::Constant),
        (Gfx942, "ds_write2_b32 v0, v1, a2", Misfit::MixedFiles),
        (Gfx942, "buffer_load_dword v0, v1, s[0:3], 0", Misfit::WrongModifier(Modifier::Offen)),
        (Gfx1201, "v_add_f16_e32 v200, v1, v2", Misfit::HighRegister),
        (Gfx1201, "v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v2, v3", Misfit::BankConflict),
    ] {
        assert_eq!(misfit(&parse(processor, text)), expected, "{text}");
    }
}

/// A generator builds instructions without the parser's checks.
#[test]
fn refuses_operands_that_do_not_fit_their_fields() {
    let (v, s) = (Register::vgpr, Register::sgpr);
    let op =
        |mnemonic, operands: &[_]| Instruction::new(Gfx942.opcode(mnemonic).unwrap(), operands);
    let too_far = Misfit::ModifierRange { modifier: Modifier::Offset, min: 0, max: 0xffff };
    for (instruction, expected) in [
        (op("ds_read_b64", &operands![v(1, 2), v(0, 1)]), Misfit::Misaligned { alignment: 2 }),
        (op("ds_read_b64", &operands![v(0, 4), v(0, 1)]), Misfit::Size(2)),
        (op("ds_read_b64", &operands![v(256, 2), v(0, 1)]), Misfit::NoSuchRegister),
        (op("ds_read_b32", &operands![v(0, 1), v(0, 1)]).with(Modifier::Offset, 1 << 16), too_far),
        (
            op("s_load_dwordx4", &operands![s(2, 4), s(0, 2), 0]),
            Misfit::Misaligned { alignment: 4 },
        ),
        (op("s_mov_b32", &operands![s(102, 1), 0]), Misfit::NoSuchRegister),
        (
            op("s_movk_i32", &operands![s(0, 1), 1 << 16]),
            Misfit::Range { min: -0x8000, max: 0xffff },
        ),
    ] {
        let mut program = Program::new(Gfx942.into());
        program.instructions.push(instruction);
        assert_eq!(misfit(&program), expected, "{program}");
    }
}

/// Random bits in each form's fields either decode to something that encodes to the same
/// instruction, or are refused on the way.
#[test]
fn every_opcode_survives_decoding_and_encoding() {
    let mut rng = fastrand::Rng::with_seed(6);
    for &processor in Processor::REPRESENTATIVES {
        for opcode in processor.opcodes().filter(|opcode| !opcode.is(gpu_arch::OpcodeFlags::DUAL)) {
            let survives = |attempt: usize| {
                let form = opcode.forms()[attempt % opcode.forms().len()];
                let layout = form.layout();
                let mut word = form.word();
                for field in
                    layout.operands().iter().filter(|field| field.kinds != OperandKinds::LABEL)
                {
                    let vector = if field.kinds.intersects(OperandKinds::VGPR | OperandKinds::AGPR)
                    {
                        256
                    } else {
                        0
                    };
                    word |= field.bits.place([0, 4, 8, 64, 124, 128][rng.usize(..6)] + vector);
                }
                let mut code = word.to_le_bytes()[..layout.bytes.into()].to_vec();
                code.extend([0xbf80_0000_u32.to_le_bytes(); 2].concat());
                let Ok(program) = decode(processor.into(), &code) else { return false };
                assert_eq!(program.instructions[0].opcode(), Some(opcode));
                let Ok(again) = encode(&program) else { return false };
                assert_eq!(decode(processor.into(), &again).unwrap(), program);
                true
            };
            assert!((0..200).any(survives), "{processor} {opcode}");
        }
    }
}

#[test]
fn an_instruction_is_encoded_alike_after_one_that_resembles_it() {
    for (processor, first, second) in [
        (Gfx942, "v_add_f32 v0, v1, v2", "v_add_f32 v255, v7, v128"),
        (Gfx942, "v_add_f32 v0, 0.0, v2", "v_add_f32 v0, -0.0, v2"),
        (Gfx942, "v_fma_f32 v0, v1, v2, v3", "v_fma_f32 v0, -v4, v2, v3"),
        (Gfx942, "ds_read_b32 v0, v1", "ds_read_b32 a0, v1"),
        (Gfx942, "ds_read_b64 v[0:1], v1", "ds_read_b64 v[1:2], v1"),
        (Gfx1201, "v_add_f16 v0, v1, v2", "v_add_f16 v200, v1, v2"),
        (Gfx1201, "v_add_f16 v200, v1, v2", "v_add_f16 v0, v1, v2"),
        (Gfx942, "v_fma_f32 v0, s1, s1, v3", "v_fma_f32 v0, s1, s2, v3"),
        (Gfx942, "s_movk_i32 s0, 5", "s_movk_i32 s1, -3"),
        (Gfx942, "s_mov_b32 s0, 5", "s_mov_b32 s101, -3"),
        (Gfx942, "s_mov_b32 s0, 100", "s_mov_b32 s0, 0x3f800000"),
        (Gfx942, "s_mov_b64 s[0:1], exec", "s_mov_b64 s[6:7], vcc"),
        (Gfx942, "v_fmaak_f32 v0, v1, v2, 3", "v_fmaak_f32 v0, v1, v2, 4"),
        (Gfx942, "ds_read_b32 v0, v1 offset:4", "ds_read_b32 v0, v1 offset:65535"),
        (Gfx942, "s_load_dword s0, s[2:3], s4 offset:4", "s_load_dword s0, s[8:9], s4 offset:0"),
        (
            Gfx942,
            "buffer_load_dword v0, v1, s[4:7], 0 offen offset:8",
            "buffer_load_dword v9, v3, s[96:99], 64 offen offset:4095",
        ),
        (
            Gfx942,
            "v_mfma_f32_32x32x8_f16 v[0:15], v[32:33], v[34:35], v[0:15]",
            "v_mfma_f32_32x32x8_f16 v[0:15], v[32:33], v[34:35], v[2:17]",
        ),
    ] {
        let code = |text: &str| encode(&parse(processor, text)).ok();
        let apart = code(second).map(|second| [code(first).unwrap(), second].concat());
        assert_eq!(code(&format!("{first}\n{second}")), apart, "{second}");
    }
}

/// The encoder derives most instructions from an earlier one, and one alone from its table.
#[test]
fn random_operands_are_encoded_alike_together_and_alone() {
    let mut rng = fastrand::Rng::with_seed(7);
    for &processor in Processor::REPRESENTATIVES {
        for opcode in processor.opcodes().filter(|opcode| !opcode.is(gpu_arch::OpcodeFlags::DUAL)) {
            let form = opcode.forms()[rng.usize(..opcode.forms().len())];
            let (mut together, mut apart) = (Program::new(processor.into()), Vec::new());
            let firsts = [0; 8].map(|_| [0, 128, 256, 256][rng.usize(..4)]);
            for _ in 0..6 {
                let mut word = form.word();
                for (field, first) in form.layout().operands().iter().zip(firsts) {
                    let number = first + [0, 1, 2, 4, 12, 64, 132][rng.usize(..7)];
                    word |= field.bits.place(if field.kinds == OperandKinds::LABEL {
                        0
                    } else {
                        number
                    });
                }
                let mut code = word.to_le_bytes()[..form.layout().bytes.into()].to_vec();
                code.extend([0xbf80_0000_u32.to_le_bytes(); 2].concat());
                let Ok(mut alone) = decode(processor.into(), &code) else { continue };
                alone.instructions.truncate(1);
                if let Ok(bytes) = encode(&alone) {
                    apart.extend(bytes);
                    together.instructions.extend(alone.instructions);
                }
            }
            assert_eq!(encode(&together).unwrap(), apart, "{processor}: {together}");
        }
    }
}
