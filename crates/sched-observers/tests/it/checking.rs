//! `check` and `fix` on assembly text.

use sched_observers::{FixError, Severity, Strictness, check, fix};

use crate::support::{assert_fixes, options, parse};

/// Each finding but the warnings, as `line kind: help`, with the earlier instruction's line if there is one.
fn findings(target: &str, text: &str) -> Vec<String> {
    let program = parse(target, text);
    let line = |index: usize| program.instructions[index].source().unwrap().line;
    let describe = |finding: sched_observers::Finding| {
        let other = finding.other.map(|other| format!("<-{}", line(other))).unwrap_or_default();
        format!("{}{other} {}: {}", line(finding.instruction), finding.kind.name(), finding.help)
    };
    let found = check(&program, Strictness::Required).into_iter();
    found.filter(|finding| finding.severity() != Severity::Warning).map(describe).collect()
}

#[track_caller]
fn assert_finds(target: &str, text: &str, expected: &[&str]) {
    assert_eq!(findings(target, text), expected);
}

#[test]
fn each_fault_is_reported_once_with_its_cure() {
    assert_finds(
        "gfx942",
        "global_load_dword v1, v0, s[0:1]
         global_load_dword v2, v0, s[0:1]
         s_waitcnt vmcnt(2)
         v_readfirstlane_b32 s0, v1
         v_mov_b32 v3, v1
         global_store_dword v0, v1, s[0:1]",
        &[
            "4<-1 missing-wait: insert `s_waitcnt vmcnt(1)` before it",
            "6<-4 missing-nops: insert `s_nop 3` before it",
        ],
    );
}

#[test]
fn a_full_counter_proves_the_oldest_operation_over() {
    let text = |later| {
        format!("ds_read_b32 v1, v0\n{}v_mov_b32 v2, v1", "ds_write_b32 v0, v0\n".repeat(later))
    };
    assert_finds("gfx942", &text(15), &[]);
    assert_finds(
        "gfx942",
        &text(14),
        &["16<-1 missing-wait: insert `s_waitcnt lgkmcnt(14)` before it"],
    );
}

#[test]
fn hints_give_the_loosest_pause_and_spare_those_that_publish_data() {
    assert_finds(
        "gfx942",
        "ds_read_b32 v1, v0
         ds_read_b32 v2, v0
         s_waitcnt lgkmcnt(0)
         v_readfirstlane_b32 s0, v1
         s_waitcnt lgkmcnt(0)
         s_nop 7
         global_store_dword v0, v2, s[0:1]
         s_waitcnt vmcnt(0)
         global_atomic_add v0, v2, s[2:3]
         ds_write_b32 v0, v1
         s_waitcnt lgkmcnt(0)
         s_barrier
         s_nop 0
         s_endpgm",
        &[
            "3 needless-wait: `s_waitcnt lgkmcnt(1)` is enough",
            "6 needless-nops: `s_nop 3` is enough",
            "13 needless-nops: remove it",
        ],
    );
}

#[test]
fn gfx1250_registers_are_told_apart_by_bank() {
    let text = |banks| {
        format!("s_set_vgpr_msb 0x40\nds_load_b32 v1, v0\ns_set_vgpr_msb {banks}\nv_mov_b32 v2, v1")
    };
    assert_finds("gfx1250", &text(0), &[]);
    assert_finds("gfx1250", &text(1), &["4<-2 missing-wait: insert `s_wait_dscnt 0` before it"]);
}

#[test]
fn expert_mode_leaves_vgpr_order_to_the_program() {
    let code = "v_mov_b32 v0, 0\nv_mov_b32 v1, 0\nds_store_b32 v0, v2\nv_mov_b32 v2, 0";
    assert_finds("gfx1250", code, &[]);
    assert_finds(
        "gfx1250",
        &format!("s_setreg_imm32_b32 hwreg(26, 0, 2), 2\n{code}"),
        &[
            "4<-2 missing-wait: insert `s_wait_alu depctr_va_vdst(1)` before it",
            "5<-4 missing-wait: insert `s_wait_alu depctr_vm_vsrc(0)` before it",
        ],
    );
}

#[test]
fn in_expert_mode_a_wmma_is_over_once_arithmetic_may_read_its_result() {
    let code = |moves: usize| {
        format!(
            "s_setreg_imm32_b32 hwreg(26, 0, 2), 2
             v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[8:15], v[0:7]
             {}ds_store_b32 v20, v0",
            "v_mov_b32 v21, 0\n".repeat(moves)
        )
    };
    assert_finds("gfx1250", &code(9), &[]);
    let missing = "11<-2 missing-wait: insert `s_wait_alu depctr_va_vdst(0)` before it";
    assert_finds("gfx1250", &code(8), &[missing]);
}

#[test]
fn fix_keeps_comments_indentation_and_line_endings() {
    let text = "; head\n  ds_read_b32 v1, v0 // why\n\n  + s_waitcnt lgkmcnt(0)\n  V_READFIRSTLANE_B32 s0, v1\n\t+ s_nop 4\n\tglobal_store_dword v0, v1, s[0:1]";
    assert_fixes("gfx942", text);
    assert_fixes("gfx942", &text.replace('\n', "\r\n"));
}

#[test]
fn fix_inserts_after_a_label_on_the_same_line() {
    let text = "top: v_mov_b32 v2, v1\nds_read_b32 v1, v0\ns_branch top\n";
    let fixed = fix(text, options("gfx942"), Strictness::Required).unwrap();
    assert_eq!(fixed.text, text.replace("top: ", "top: s_waitcnt lgkmcnt(0)\n\t"));
}

#[test]
fn fix_puts_a_cure_before_a_call_or_once_in_the_body() {
    assert_fixes(
        "gfx942",
        ".macro copy from
           v_mov_b32 v9, \\from
           ds_read_b32 v8, v0
           + s_waitcnt lgkmcnt(0)
           v_mov_b32 v9, v8
         .endm
         global_load_dword v1, v0, s[0:1]
         copy v2
         + s_waitcnt vmcnt(0)
         copy v1
         .rept 3
           + s_waitcnt lgkmcnt(0)
           v_mov_b32 v9, v3
           ds_read_b32 v3, v0
         .endr",
    );
}

#[test]
fn fix_refuses_what_it_cannot_change_safely() {
    let loader = |_: &str| Ok("ds_read_b32 v1, v0\nv_mov_b32 v2, v1".to_owned());
    let included = fix(".include \"a.s\"", options("gfx942").loader(&loader), Strictness::Required);
    assert!(matches!(included, Err(FixError::InIncludedFile(..))), "{included:?}");
    let text = "ds_read_b32 v1, v0\ns_cbranch_scc1 1\nv_mov_b32 v2, v1\ns_endpgm";
    let numbered = fix(text, options("gfx942"), Strictness::Required);
    assert!(matches!(numbered, Err(FixError::FixedDistance(_))), "{numbered:?}");
}
