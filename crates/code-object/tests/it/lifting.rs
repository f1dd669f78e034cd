//! Words, numbers and symbols that stand for instructions and places. Expected bytes are `llvm-mc`'s.

use code_object::{encode, lift};
use gpu_arch::Processor::{self, Gfx942, Gfx950, Gfx1201, Gfx1250};
use isa::{ControlFlowGraph, Directive, Instruction, Program};

use crate::parse;

fn lifted(processor: Processor, text: &str) -> Program {
    let mut program = parse(processor, &text.replace('|', "\n"));
    lift(&mut program);
    program
}

fn lines(program: &Program) -> Vec<String> {
    let line = |record: &Instruction| match record.attached_directive() {
        Some(Directive::Words { value, .. }) => format!("{value:#x}"),
        _ => record.display(&program.labels).to_string(),
    };
    program.instructions.iter().map(line).collect()
}

fn dwords(processor: Processor, text: &str) -> Vec<u32> {
    let code = encode(&parse(processor, &text.replace('|', "\n"))).unwrap();
    code.as_chunks().0.iter().map(|dword| u32::from_le_bytes(*dword)).collect()
}

#[test]
fn words_become_instructions_on_the_line_of_their_first_word() {
    let program = lifted(Gfx942, ".long 0xd86c0000 | .long 0x01000000, 0xbf82fffd | s_endpgm");
    assert_eq!(lines(&program), [".L0:", "ds_read_b32 v1, v0", "s_branch .L0", "s_endpgm"]);
    let line = |index: usize| program.instructions[index].source().unwrap().line;
    assert_eq!([line(1), line(2)], [1, 2]);
    assert!(program.instructions[2].has_fixed_distance());
}

#[test]
fn an_unknown_instruction_stays_words_and_decoding_goes_on_after_it() {
    // No DS opcode is 130. Its second dword alone would be a `v_mov_b32`.
    let program = lifted(Gfx942, ".long 0xd9040000, 0x7e040301, 0xbf810000");
    assert_eq!(lines(&program), ["0xd9040000", "0x7e040301", "s_endpgm"]);
}

#[test]
fn unused_bits_may_have_any_value() {
    for (processor, usual, unusual) in [
        (
            Gfx950,
            "0xd3ac0000, 0x00021b0c, 0xd3ad0c08, 0x84220900",
            "0xd3ac6000, 0x00021b0c, 0xd3ad0c08, 0x84220900",
        ),
        (Gfx1250, "0xd0710001, 0x7c000000, 0x7c7c0400", "0xd0310000, 0x00000000, 0x7c7c0400"),
        (Gfx942, "0xd86c0000, 0x01000000", "0xd86c0000, 0x01070700"),
        (Gfx942, "0xd1010000, 0x00020501", "0xd1010000, 0x02020501"),
    ] {
        let [usual, unusual] =
            [usual, unusual].map(|words| lifted(processor, &format!(".long {words}")));
        assert!(matches!(&usual.instructions[..], [only] if only.opcode().is_some()));
        assert_eq!(lines(&unusual), lines(&usual));
    }
}

#[test]
fn labels_and_their_differences_are_literals() {
    let text = "k: s_getpc_b64 s[4:5] | here: s_add_i32 s6, far, 4 | s_add_u32 s4, s4, (k-here)&4294967295
        s_addc_u32 s5, s5, (k-here)>>32 | STEP = 4 | s_mov_b32 s0, (far-k)/STEP | STEP = 8 | v_mov_b32 v0, 1f-.
        1: far: s_mov_b32 s0, 'a' + . | s_mov_b32 s0, LENGTH | LENGTH = . - k";
    let literals: Vec<_> = dwords(Gfx942, text).into_iter().skip(2).step_by(2).collect();
    assert_eq!(literals, [0x24, 0xffff_fffc, 0xffff_ffff, 11, 8, 0x5d, 0x3c]);
    assert_eq!(
        dwords(Gfx1250, "here: s_add_nc_u64 s[4:5], s[4:5], far-here | far:"),
        [0xa984_fe04, 12, 0]
    );
    assert!(encode(&parse(Gfx942, "far: s_mov_b32 s0, far-4")).is_err());
}

#[test]
fn a_jump_through_registers_leads_where_its_arithmetic_says() {
    let forward = "s_add_u32 s4, s4, s6 | s_addc_u32 s5, s5, 0 | s_setpc_b64 s[4:5]";
    let either_way = format!(
        "s_cmp_ge_i32 s6, 0 | s_cbranch_scc1 ahead | s_abs_i32 s6, s6 | s_sub_u32 s4, s4, s6
        s_subb_u32 s5, s5, 0 | s_setpc_b64 s[4:5] | ahead: {forward}"
    );
    for (distance, jump, mark) in [
        ("16, 4", forward, "s_sleep 2"),
        ("far, 4", forward, "s_sleep 2"),
        ("far, 4", &either_way, "s_sleep 2"),
        ("near, 4", &either_way, "s_sleep 1"),
        ("-12, 4", &either_way, "s_sleep 1"),
    ] {
        let text = format!(
            "near: s_sleep 1 | s_getpc_b64 s[4:5] | s_add_i32 s6, {distance} | {jump} | s_endpgm | far: s_sleep 2"
        );
        let program = lifted(Gfx942, &text);
        let (graph, lines) = (ControlFlowGraph::new(&program), lines(&program));
        let jumps = graph
            .blocks()
            .iter()
            .filter(|block| lines[block.instructions.end - 1].starts_with("s_setpc"));
        let landings: Vec<_> = jumps
            .flat_map(|block| block.successors())
            .map(|&to| &lines[graph.blocks()[to].instructions.start + 1])
            .collect();
        assert_eq!(landings, [mark], "{distance}");
        assert_eq!(program.instructions[2].has_fixed_distance(), !distance.contains("ar"));
    }
}

#[test]
fn op_sel_may_repeat_or_add_to_the_halves_that_operands_name() {
    for (text, code) in [
        ("v_add_f16_e64 v3.l, v2.h, v2.l op_sel:[1,0,0]", 0xd532_0803),
        ("v_add_f16_e64 v3.h, s2, v2.l op_sel:[1,0,1]", 0xd532_4803),
        ("v_fma_f16 v3.h, v1.l, v2.h, v4.l op_sel:[0,1,0,1]", 0xd648_5003),
        ("v_cmp_eq_f16_e64 s0, v1.h, v2.l op_sel:[1,0,0]", 0xd402_0800),
        ("v_fmac_f16_e64 v3.h, v1.l, v2.h op_sel:[0,1,0,1]", 0xd536_5003),
    ] {
        let ours = dwords(Gfx1201, text);
        assert_eq!(ours[0], code, "{text}");
        let again = lifted(Gfx1201, &format!(".long {}, {}", ours[0], ours[1]));
        assert_eq!(dwords(Gfx1201, &lines(&again)[0]), ours, "{text}");
    }
}

#[test]
fn what_shipped_kernels_write_is_encoded_as_llvm_does() {
    for (processor, text, code) in [
        (Gfx942, "v_nop_e64", [0xd140_0000, 0]),
        (Gfx942, ".quad 0x01000000d86c0000", [0xd86c_0000, 0x0100_0000]),
        (Gfx942, ".byte 0, 0, 0x6c, 0xd8 | .short 0, 0x100", [0xd86c_0000, 0x0100_0000]),
        (Processor::Gfx908, "v_cmp_eq_u32_e64 vcc, src_lds_direct, s87", [0xd0ca_006a, 0xaefe]),
        (
            Gfx1250,
            "s_version UC_VERSION_GFX12 + UC_VERSION_W32_BIT | v_nop",
            [0xb080_4009, 0x7e00_0000],
        ),
    ] {
        assert_eq!(dwords(processor, text), code, "{text}");
    }
}

/// This is how `llvm-objdump` lists a tensor load whose unused bits it does not expect.
#[test]
fn a_word_takes_the_rest_of_its_instruction_from_the_lines_after_it() {
    let listed = ".long 0xd0310000 | v_illegal | v_cmp_ge_u16_e32 vcc_lo, s0, v2 | s_endpgm";
    let words: Vec<_> = dwords(Gfx1250, listed).iter().map(u32::to_string).collect();
    let program = lifted(Gfx1250, listed);
    assert_eq!(lines(&program), lines(&lifted(Gfx1250, &format!(".long {}", words.join(", ")))));
    assert!(
        lines(&program)[0].starts_with("tensor_load_to_lds") && program.instructions.len() == 2
    );
}

#[test]
fn a_listed_prefix_and_what_follows_it_are_one_product() {
    let listed = "0000000000001900 <k>:
        v_wmma_ld_scale_paired_b32 v92, v82 matrix_a_reuse // 00000000438C: CC352000 0402A55C
        .long 0xcc880064 // 000000004394: CC880064
        v_min_num_f64_e32 v[1:2]/*Invalid register*/, v[8:9], v[8:9]// 000000004398: 1A021108";
    let product =
        "v_wmma_scale_f32_32x16x128_f4 v[100:115], v[8:23], v[8:15], 0, v92, v82 matrix_a_reuse";
    assert_eq!(lines(&lifted(Gfx1250, listed)), ["k:", product]);
}
