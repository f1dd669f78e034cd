//! Which breaches are errors, which are warnings, and which are no breaches at all.

use gpu_arch::{Rule, RuleName};
use sched_observers::{CheckOptions, Strictness, fix};

use crate::support::{assert_verdicts, options, verdicts_with};

const MFMA: &str = "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[2:3], v[4:7]\n";
const OTHER_MFMA: &str = "v_mfma_f32_16x16x16_f16 v[8:11], v[0:1], v[2:3], v[8:11]\n";
const EXPERT: &str = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2\n";

/// Two instructions on lines of their own, and the verdict on the second.
#[track_caller]
fn assert_pair(target: &str, first: &str, second: &str, verdict: &str) {
    assert_verdicts(target, &format!("{first}\n{second}"), &[&format!("2 {verdict}")]);
}

#[test]
fn what_has_gone_wrong_on_hardware_is_an_error() {
    assert_pair(
        "gfx950",
        "buffer_store_dwordx4 v[4:7], v1, s[8:11], s3 offen",
        "v_pk_mul_f32 v[4:5], v[10:11], v[12:13]",
        "error wide-stores-data-overwritten-with-an-sgpr-offset",
    );
    for merging in ["v_add_f16_sdwa v1, v4, v5 dst_sel:WORD_0", "v_fma_f16 v1, v4, v5, v6"] {
        let partial = "v_add_f16_sdwa v1, v2, v3 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE";
        assert_pair("gfx942", partial, merging, "error partly-written-register-merged-into");
    }
    assert_pair(
        "gfx1250",
        "v_wmma_bf16f32_16x16x32_bf16 v[40:43], v[8:15], v[16:23], v[24:31]",
        "v_mov_b32 v25, 0",
        "error wmma-accumulator-input-overwritten",
    );
}

#[test]
fn in_expert_mode_a_load_waits_for_the_readers_of_its_destination() {
    let code = |wait| {
        format!("{EXPERT}v_add_f32 v0, v20, v21\nv_mov_b32 v1, 0\n{wait}\nds_load_b32 v20, v30")
    };
    assert_verdicts("gfx1201", &code("s_wait_alu depctr_va_vdst(2)"), &["5 error expert-mode"]);
    assert_verdicts("gfx1201", &code("s_wait_alu depctr_va_vdst(1)"), &[]);
    assert_verdicts(
        "gfx1201",
        &format!("{EXPERT}v_add_f32 v0, v20, v21\nds_store_b32 v30, v20"),
        &[],
    );
}

#[test]
fn what_only_llvm_keeps_or_shipped_kernels_break_is_a_warning() {
    let pairs = [
        (
            "gfx908",
            "v_accvgpr_read_b32 v1, a0",
            "ds_write_b32 v0, v1",
            "v-accvgpr-read-result-read-by-memory",
        ),
        (
            "gfx942",
            "v_cmp_lt_u32 vcc, v0, v1",
            "v_cndmask_b32 v2, v3, v4, vcc",
            "valu-written-sgpr-as-mask",
        ),
        (
            "gfx942",
            "v_readlane_b32 s3, v1, 5",
            "v_add_u32 v2, s3, v2",
            "valu-written-sgpr-read-by-valu",
        ),
        (
            "gfx942",
            "s_mov_b32 m0, s9",
            "buffer_load_dword v3, s[4:7], 0 offen lds",
            "fresh-m0-in-a-buffer-load-to-lds",
        ),
        (
            "gfx950",
            "s_mov_b32 m0, s5",
            "global_load_lds_dword v2, s[0:1]",
            "fresh-m0-in-a-global-load-to-lds",
        ),
        (
            "gfx950",
            "v_mov_b32 v9, 0",
            "v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[0:1] op_sel:[0,1,0]",
            "packed-fma-op-sel",
        ),
    ];
    for (target, first, second, rule) in pairs {
        assert_pair(target, first, second, &format!("warning {rule}"));
    }
    assert_verdicts("gfx942", "v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[0:1] op_sel:[0,1,0]", &[]);
}

#[test]
fn only_the_permuted_source_of_dpp_is_an_error() {
    let dpp = "v_add_f32_dpp v3, v1, v2 row_shr:1 row_mask:0xf bank_mask:0xf";
    assert_pair("gfx942", "v_mov_b32 v1, 1.0", dpp, "error valu-result-read-by-dpp");
    assert_pair("gfx942", "v_mov_b32 v2, 1.0", dpp, "warning valu-result-as-another-source-of-dpp");
}

#[test]
fn precautions_are_warnings_and_errors_on_request() {
    let text = "s_load_dword s4, s[0:1], 0
                ds_read_b32 v1, v0
                ds_read_b32 v2, v0
                s_waitcnt lgkmcnt(1)
                v_add_co_u32 v3, vcc, v1, v1
                v_addc_co_u32 v4, vcc, 0, v0, vcc";
    assert_verdicts(
        "gfx942",
        text,
        &["5 warning llvm-wait", "6 warning valu-written-sgpr-as-carry"],
    );
    assert_eq!(
        verdicts_with("gfx942", text, Strictness::Cautious),
        ["5 error llvm-wait", "6 error valu-written-sgpr-as-carry"]
    );
    let inserted = |strictness| fix(text, options("gfx942"), strictness).map(|f| [f.waits, f.nops]);
    assert_eq!(inserted(Strictness::Required).unwrap(), [0, 0]);
    assert_eq!(inserted(Strictness::Cautious).unwrap(), [1, 1]);
}

#[test]
fn the_nop_for_a_warning_hides_no_error() {
    let text = "v_readlane_b32 s3, v1, 5
                v_add_u32 v2, s3, v2
                s_nop 2
                buffer_load_dword v3, v0, s[4:7], s3 offen";
    let error = "4 error valu-written-sgpr-read-by-vector-memory";
    assert_verdicts("gfx942", text, &["2 warning valu-written-sgpr-read-by-valu", error]);
    let allowed = CheckOptions::default().allow("valu-written-sgpr-read-by-valu".parse());
    assert_eq!(verdicts_with("gfx942", text, allowed), [error]);
}

#[test]
fn an_allowed_rule_is_neither_mended_nor_reported_under_another_name() {
    let dpp = "v_mov_b32 v1, 0\nv_mov_b32_dpp v3, v1 row_shr:1 row_mask:0xf bank_mask:0xf";
    let cases: [(_, RuleName); 2] = [
        (dpp, "valu-result-read-by-dpp".parse().unwrap()),
        ("ds_read_b32 v1, v0\nv_mov_b32 v2, v1", Rule::PENDING_REGISTER.into()),
    ];
    for (text, name) in cases {
        let allowed = CheckOptions::default().allow([name]);
        assert_eq!(verdicts_with("gfx942", text, allowed.clone()), [""; 0]);
    }
    let allowed = CheckOptions::default().allow([cases[1].1]);
    assert_eq!(fix(cases[1].0, options("gfx942"), allowed).unwrap().text, cases[1].0);
}

#[test]
fn an_mfma_in_between_counts_for_the_time_that_it_holds_the_pipe() {
    // Four passes need seven wait states. The next MFMA issues after three, and is the fourth.
    let code = |between: &str| format!("{MFMA}{between}v_add_f32 v20, v4, v4");
    let error = "error mfma-result-read-or-overwritten";
    assert_verdicts("gfx942", &code(OTHER_MFMA), &[&format!("3 {error}")]);
    assert_verdicts("gfx942", &code(&format!("{OTHER_MFMA}s_nop 1\n")), &[&format!("4 {error}")]);
    assert_verdicts("gfx942", &code(&format!("s_nop 2\n{OTHER_MFMA}")), &[&format!("4 {error}")]);
    assert_verdicts(
        "gfx942",
        &code(&format!("{OTHER_MFMA}s_nop 2\n")),
        &["4 warning llvm-wait-states"],
    );
    assert_verdicts("gfx942", &code(&OTHER_MFMA.repeat(2)), &["4 warning llvm-wait-states"]);
    // An MFMA that needs the result stalls too, but its stall behind the producer is not enough.
    let dependent = "v_mfma_f32_16x16x16_f16 v[12:15], v[4:5], v[2:3], v[12:15]";
    assert_pair("gfx942", MFMA.trim_end(), dependent, "error mfma-result-as-a-or-b");
    assert_verdicts(
        "gfx942",
        &format!("{MFMA}{OTHER_MFMA}{dependent}"),
        &["3 warning llvm-wait-states"],
    );
}

#[test]
fn a_scalar_write_of_all_of_exec_ends_its_hazards() {
    let code = |write| format!("v_cmpx_lt_u32 vcc, v0, v1\n{write}\nv_readfirstlane_b32 s5, v2");
    let error = ["3 error valu-written-exec-used-by-a-lane-access"];
    assert_verdicts("gfx942", &code("s_mov_b64 exec, -1"), &[]);
    assert_verdicts("gfx942", &code("s_or_b64 exec, exec, s[2:3]"), &[]);
    assert_verdicts("gfx942", &code("s_mov_b32 exec_lo, -1"), &error);
    assert_verdicts("gfx942", &code("s_mov_b64 s[2:3], exec"), &error);
}

#[test]
fn sources_are_replayed_only_in_replay_mode() {
    let kernel = |first| {
        format!(
            "k: {first}\nbuffer_load_b32 v1, v0, s[4:7], null offen\nv_mov_b32 v0, 0\ns_endpgm
             .amdhsa_kernel k\n.amdhsa_next_free_vgpr 4\n.amdhsa_next_free_sgpr 8\n.end_amdhsa_kernel"
        )
    };
    let replaying = kernel("s_setreg_imm32_b32 hwreg(1, 25, 1), 1");
    assert_verdicts("gfx1250", &replaying, &["3 error replayed-source"]);
    assert_verdicts("gfx1250", &kernel("s_nop 0"), &["3 warning llvm-wait"]);
}

#[test]
fn gfx1250s_cache_controls_keep_no_order_among_accesses() {
    let text = |stores, loads| {
        format!(
            "global_store_b32 v0, v1, s[0:1]\n{stores}\nglobal_wb scope:SCOPE_DEV
             global_inv scope:SCOPE_DEV\n{loads}\nglobal_load_b32 v2, v0, s[0:1]"
        )
    };
    assert_verdicts("gfx1250", &text("", ""), &["3 warning llvm-wait", "6 warning llvm-wait"]);
    assert_verdicts("gfx1250", &text("s_wait_storecnt 0", "s_wait_loadcnt 0"), &[]);
    assert_verdicts("gfx1201", &text("", ""), &[]);
}

#[test]
fn a_stale_sgpr_on_rdna4_is_an_error() {
    let text = "v_mov_b32 v0, s4\ns_mov_b32 s4, 1\nv_mov_b32 v1, s4";
    assert_verdicts("gfx1201", text, &["3 error stale-sgpr"]);
}

#[test]
fn a_run_of_unknown_words_is_one_finding_unless_it_is_dead() {
    let text = "v_mov_b32 v0, 0\n.long 0xffffffff\n.long 0xfffffffe\ns_endpgm\n.long 0xffffffff";
    assert_verdicts("gfx942", text, &["2 warning undecodable-word"]);
}
