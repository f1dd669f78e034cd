use std::io;

use gpu_arch::{Processor::*, Target};
use isa::{ArgumentKind, ParseErrorKind, ParseOptions, Value, parse};

use crate::{HANDWRITTEN, ROCROLLER, SAMPLES, fragment, instruction, lines, try_fragment};

#[test]
fn macros_repetitions_and_conditionals_expand() {
    let module = parse(HANDWRITTEN).unwrap();
    assert_eq!(
        lines(&module.programs[0]),
        [
            "s_load_dwordx4 s[8:11], s[0:1], 0",
            "s_waitcnt lgkmcnt(0)",
            "buffer_load_dword v4, v0, s[8:11], 0 offen",
            "buffer_load_dword v5, v0, s[8:11], 0 offen offset:16",
            "buffer_load_dword v6, v0, s[8:11], 0 offen offset:64 sc0 nt",
            "buffer_load_dword v7, v0, s[8:11], 0 offen offset:24",
            "s_waitcnt vmcnt(0) lgkmcnt(0)",
            "v_add_f32 v4, v4, v7",
            "v_add_f32 v4, v4, v6",
            "v_add_f32 v4, v4, v5",
            "v_add_f32 v1, -|v1|, 0.5",
            "v_mul_f32 v1, -|v1|, 0.5",
            "v_accvgpr_write_b32 a1, 1",
            "v_accvgpr_write_b32 a2, 2",
            "s_mov_b32 s2, 19",
            "again8:",
            "s_sub_u32 s2, s2, 1",
            "s_cmp_lg_u32 s2, 0",
            "s_cbranch_scc1 again8",
            "again9:",
            "s_sub_u32 s3, s3, 1",
            "s_cmp_lg_u32 s3, 0",
            "s_cbranch_scc1 again9",
            ".L1$1:",
            "s_cbranch_vccz .L1$2",
            "s_branch .L1$1",
            ".L1$2:",
            "s_mov_b32 s4, 0x1234",
            "done:",
            "s_endpgm",
        ]
    );
}

#[test]
fn each_kernel_gets_its_descriptor_and_metadata() {
    let module = parse(HANDWRITTEN).unwrap();
    let [first, second] =
        ["sum_rows", "empty"].map(|n| module.kernel(n).unwrap().kernel.as_ref().unwrap());
    let arguments: Vec<_> = first.arguments.iter().map(|a| (&*a.name, a.offset, a.size)).collect();
    assert_eq!(arguments, [("rows", 0, 16), ("n", 16, 4)]);
    assert_eq!((first.kernarg_bytes(), first.waves(), first.descriptor.sgprs()), (24, 2, 12));
    assert_eq!((second.descriptor.vgprs(), second.descriptor.agprs()), (4, 2));

    let module = parse(ROCROLLER).unwrap();
    let kernel = module.programs[0].kernel.as_ref().unwrap();
    assert_eq!(module.target.to_string(), "gfx90a:sramecc+");
    assert_eq!(
        (kernel.descriptor.sgprs(), &kernel.arguments[0].kind),
        (6, &ArgumentKind::GlobalBuffer)
    );
}

#[test]
fn saving_habits_change_nothing() {
    let printed = |text: &str| {
        parse(text).unwrap().programs.iter().map(|p| p.to_string()).collect::<String>()
    };
    for sample in SAMPLES {
        let variants = [
            sample.replace('\n', "\r\n"),
            sample.replace('\n', "\r"),
            sample.replace('\n', "  \n\n"),
            format!("\u{feff}{}", sample.trim_end()),
            sample.replace('\n', " ; é\n"),
        ];
        for variant in variants {
            assert_eq!(printed(&variant), printed(sample));
        }
    }
    for sample in &SAMPLES[2..] {
        assert_eq!(
            printed(&sample.to_uppercase().replace("'A'", "'a'").replace("01PIP", "01pip")),
            printed(sample)
        );
    }
}

#[test]
fn locations_give_the_statement_and_the_body_line() {
    let text = "top: s_nop 0 ; why\r\n.macro TWO\r\n  s_nop 1\r\n.endm\r\n  /* */ TWO // call\r\n";
    let program = fragment(Gfx942, text);
    let slice = |span: &std::ops::Range<u32>| &text[span.start as usize..span.end as usize];
    let [plain, expanded] = [1, 2].map(|index| program.instructions[index].source().unwrap());
    assert_eq!((plain.line, slice(&plain.span), &plain.body), (1, "s_nop 0", &None));
    let body = expanded.body.as_ref().unwrap();
    assert_eq!(
        (expanded.line, slice(&expanded.span), body.line, slice(&body.span)),
        (5, "TWO", 3, "s_nop 1")
    );
}

#[test]
fn includes_go_through_the_loader_relative_to_their_file() {
    let loader = |path: &str| match path {
        "lib/all.inc" => Ok(".include \"nop.inc\"".to_owned()),
        "lib/nop.inc" => Ok("\n.macro NOP n\ns_nop \\n\n.endm".to_owned()),
        _ => Err(io::Error::other("no such file")),
    };
    let read = |text| ParseOptions::new().target(Target::from(Gfx942)).loader(&loader).parse(text);
    assert_eq!(lines(&read(".include \"lib/all.inc\"\nNOP 3").unwrap().programs[0]), ["s_nop 3"]);
    assert_eq!(
        read(".include \"lib/all.inc\"\nNOP v0").unwrap_err().to_string(),
        "line 2 (expanded from lib/nop.inc line 3): operand 1 of s_nop must be a constant, not `v0`"
    );
    assert_eq!(
        read(".include \"x\"").unwrap_err().to_string(),
        "line 1: cannot include `x`: no such file"
    );
}

/// The values are those that `llvm-mc` encodes.
#[test]
fn immediates_have_the_assemblers_values() {
    let cases = [
        (Gfx942, "s_waitcnt vmcnt(40) lgkmcnt(3)", 0x8378),
        (Gfx942, "s_getreg_b32 s0, hwreg(HW_REG_XCC_ID, 0, 4)", 0x1814),
        (Gfx942, "s_movk_i32 s0, 1 + 2 & 3", 3),
        (Gfx942, "s_movk_i32 s0, (2 > 1) * 010", -8),
        (Gfx1201, "s_wait_alu depctr_va_vdst(0)", 0x0f9f),
        (
            Gfx1201,
            "s_delay_alu instid0(VALU_DEP_3) | instskip(SKIP_1) | instid1(VALU_DEP_2)",
            0x123,
        ),
    ];
    for (processor, text, value) in cases {
        assert_eq!(
            instruction(processor, text).operands().last().unwrap().int(),
            Some(value),
            "{text}"
        );
    }
}

#[test]
fn names_may_be_spelt_like_modifiers() {
    let text = ".set lds, 4\nbuffer_load_dword v0, off, s[0:3], lds offset:lds\ns_branch done\ns_mov_b32 s0, high\nhigh = 99";
    assert_eq!(
        lines(&fragment(Gfx942, text)),
        ["buffer_load_dword v0, off, s[0:3], 4 offset:4", "s_branch done", "s_mov_b32 s0, lit(99)"]
    );
}

#[test]
fn relocations_stay_symbolic() {
    let program = fragment(Gfx942, "s_add_u32 s0, s0, table@rel32@lo+4");
    assert!(matches!(program.instructions[0].srcs()[1].value(), Value::Symbol(_)));
    assert_eq!(lines(&program), ["s_add_u32 s0, s0, table@rel32@lo+4"]);
}

#[test]
fn the_target_comes_from_the_text_or_the_caller() {
    assert_eq!(parse("s_endpgm").unwrap_err().kind(), &ParseErrorKind::NoTarget);
    let conflict = try_fragment(Gfx950, HANDWRITTEN).unwrap_err();
    assert_eq!(
        conflict.kind(),
        &ParseErrorKind::TargetMismatch { expected: Gfx950, found: Gfx942 }
    );
    let by_metadata = "s_endpgm\n.amdgpu_metadata\namdhsa.target: amdgcn-amd-amdhsa--gfx90a:xnack-\n.end_amdgpu_metadata";
    assert_eq!(parse(by_metadata).unwrap().target.to_string(), "gfx90a:xnack-");
}

#[test]
fn faults_name_their_line_and_cause() {
    let descriptor = ".amdhsa_kernel k\n.amdhsa_next_free_vgpr 1\n.amdhsa_next_free_sgpr 1\n";
    let kernel = format!("{descriptor}.amdhsa_accum_offset 4\n.end_amdhsa_kernel\n");
    let cases = [
        (
            "\nv_mov_b23 v0, v1",
            "line 2: gfx942 has no instruction `v_mov_b23`; did you mean `v_mov_b32`?",
        ),
        ("s_wait_tensorcnt 0", "it exists on gfx1250"),
        ("v_add_f32 v0, v1", "v_add_f32 takes 3 operands, not 2"),
        ("v_mov_b32 s0, v1", "operand 1 of v_mov_b32 must be a VGPR, not `s0`"),
        ("ds_read_b128 v[0:1], v4", "must be 4 registers, not `v[0:1]`"),
        ("global_load_dword v0, v1, off", "must be 2 registers, not `v1`"),
        ("v_mov_b32 v256, 0", "`v256` is out of range"),
        ("v_mov_b32 v0, vv1", "line 1: `vv1` is not defined"),
        ("v_mov_b32 vv0, v1", "operand 1 of v_mov_b32 must be a VGPR, not `vv0`"),
        ("s_mov_b32 scc, 1", "`src_scc` cannot be written"),
        ("s_mov_b64 [s0,s2], 1", "s2 does not follow s0"),
        ("buffer_load_dword v0, v1, s[0:3], 0 offen offset:4100", "`offset:4100` does not fit"),
        ("ds_read_b32 v0, v1 glc", "ds_read_b32 has no modifier `glc`"),
        ("s_waitcnt vmcnt(64)", "vmcnt is 64, but must be from 0 to 63"),
        ("s_nop 1 / 0", "divided by zero"),
        ("a:\na:", "line 2: `a` is defined twice"),
        ("\n.if 1\ns_nop 0", "line 2: `.if` is never closed"),
        (".macro M\ns_nop 0", "`.macro` is never closed"),
        ("s_nop 0 /* open", "expected `*/`"),
        (".rodata\ns_nop 0", "put `.text` before it"),
        (
            ".amdgpu_metadata\namdhsa.kernels: 3\n.end_amdgpu_metadata",
            "the metadata cannot be read",
        ),
        (&format!("k:\n{descriptor}.end_amdhsa_kernel"), "lacks `.amdhsa_accum_offset`"),
        (&kernel, "kernel `k` has no code"),
        (&format!("k: s_branch away\n{kernel}"), "line 1: `away` is not defined"),
    ];
    for (text, message) in cases {
        let error = try_fragment(Gfx942, text).expect_err(text).to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn symbols_and_include_paths_come_from_the_caller() {
    let loader = |path: &str| match path {
        "lib/a.inc" => Ok(".include \"b.inc\"".to_owned()),
        "other/b.inc" => Ok("s_nop WIDTH".to_owned()),
        _ => Err(io::ErrorKind::NotFound.into()),
    };
    let symbols = [isa::parse_definition("WIDTH=0x4").unwrap()].into();
    let paths = ["lib".into(), "other".into()];
    let options =
        ParseOptions::new().target(Target::from(Gfx942)).loader(&loader).symbols(&symbols);
    let module = options.include_paths(&paths).parse(".include \"a.inc\"").unwrap();
    assert_eq!(lines(&module.programs[0]), ["s_nop 4"]);
    assert!(options.parse(".include \"a.inc\"").unwrap_err().to_string().contains("include path"));
    assert!(["WIDTH", "=4", "A=B", "A=4 5"].iter().all(|bad| isa::parse_definition(bad).is_err()));
}

/// The results are `llvm-mc`'s.
#[test]
fn altmacro_evaluates_and_joins_arguments() {
    let text = ".altmacro\n.macro move reg, value\nv_mov_b32 v\\reg, value\n.endm\n.macro op unit, what\nunit&_nop what\n.endm
        N = 2\nmove %N+1, <4 !> 3>\nop s, %(1+2)\n.noaltmacro\nvalue = 9\nmove 1, 2";
    assert_eq!(lines(&fragment(Gfx942, text)), ["v_mov_b32 v3, -1", "s_nop 3", "v_mov_b32 v1, 9"]);
}

#[test]
fn a_listing_of_llvm_objdump_is_cut_into_its_functions() {
    let text = "
k.co:	file format elf64-amdgpu

Disassembly of section .note:

0000000000000200 <.note>:
	v_cndmask_b32_e32 v0, s7, v0, vcc    // 000000000200: 00000007

Disassembly of section .text:

0000000000001000 <first>:
	s_branch label_0002                  // 000000001000: BF82003F
		...

0000000000001100 <label_0002>:
	s_endpgm                             // 000000001100: BF810000

0000000000001200 <second>:
	s_endpgm                             // 000000001200: BF810000
";
    let module = ParseOptions::new().target(Target::from(Gfx942)).parse(text).unwrap();
    let programs: Vec<_> = module.programs.iter().map(lines).collect();
    assert_eq!(
        programs,
        [
            &["first:", "s_branch label_0002", "label_0002:", "s_endpgm"][..],
            &["second:", "s_endpgm"]
        ]
    );
}

#[test]
fn expressions_that_name_labels_keep_their_meaning_when_printed() {
    for (written, printed) in
        [("'a' + .", "97 + ."), ("(b-a)/N % 3", "(b-a)/4 % 3"), ("';' + b", "59 + b")]
    {
        let program = fragment(Gfx942, &format!("N = 4\na: b: s_mov_b32 s0, {written}\nN = 5"));
        assert_eq!(lines(&program)[2], format!("s_mov_b32 s0, {printed}"));
    }
}

#[test]
fn op_sel_must_agree_with_the_halves_named() {
    let error = try_fragment(Gfx1201, "v_add_f16_e64 v3.l, v2.l, v2.l op_sel:[1,0,0]").unwrap_err();
    assert!(error.to_string().contains("picks the other half than `v2.l`"), "{error}");
}

#[test]
fn altmacro_leaves_syntax_that_is_spelt_like_a_parameter() {
    let text = ".altmacro\n.macro read offset, vmcnt\ns_waitcnt vmcnt(\\vmcnt)\nds_read_b32 v0, v1 offset:\\offset\n.endm\nread 8, 1";
    assert_eq!(
        lines(&fragment(Gfx942, text)),
        ["s_waitcnt vmcnt(1)", "ds_read_b32 v0, v1 offset:8"]
    );
}
