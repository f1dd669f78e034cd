//! Each kind of finding within one workgroup, beside the nearest kernel that is right.

use gpu_arch::Grade;
use wavesim::{FindingKind, FindingKind::*};

use crate::{FIRST_LINE, run, try_run};

/// With `right` in place of the `?`, `body` is clean; with each of `wrong`, it has only this finding.
#[track_caller]
fn judge(target: &str, body: &str, right: &str, wrong: &[&str], kind: FindingKind) {
    let threads =
        if matches!(kind, LdsRace | Deadlock | Misaligned | PartialExec) { 128 } else { 32 };
    run(target, &body.replace('?', right), threads).clean();
    for wrong in wrong {
        let mut kinds = run(target, &body.replace('?', wrong), threads).kinds();
        kinds.dedup();
        assert_eq!(kinds, [kind], "with `{wrong}`");
    }
}

const TWO_LOADS: &str = "global_load_dword v2, v1, s[4:5] | global_load_dword v3, v1, s[4:5]";
const STORE: &str = "global_store_dword v1, v2, s[6:7]";

#[test]
fn a_finding_names_both_instructions_the_wave_and_the_mend() {
    let report = run("gfx942", &format!("{TWO_LOADS} | v_mov_b32 v4, v2"), 64).report;
    assert_eq!(
        report.findings[0].to_string(),
        "v2 is read while its load is pending; wait for vmcnt to reach 1\n  \
         at line 8: `v_mov_b32 v4, v2` (wave 0 of workgroup 0,0,0)\n  \
         after line 6: `global_load_dword v2, v1, s[4:5]`"
    );
    assert_eq!(report.findings[0].at.line, Some(FIRST_LINE + 2));
}

#[test]
fn a_finding_in_a_macro_names_the_call_and_the_body() {
    let body = format!(".macro use | v_mov_b32 v4, v2 | .endm | {TWO_LOADS} | use");
    let report = run("gfx942", &body, 64).report;
    assert_eq!(report.findings[0].at.location, "line 11 (expanded from line 7)");
}

#[test]
fn loads_must_be_waited_for() {
    let loose = ["", "s_waitcnt vmcnt(2)", "s_waitcnt lgkmcnt(0)"];
    for touch in ["v_mov_b32 v4, v2", "v_mov_b32 v2, 0", "ds_read_b32 v2, v1"] {
        judge(
            "gfx942",
            &format!("{TWO_LOADS} | ? | {touch}"),
            "s_waitcnt vmcnt(1)",
            &loose,
            PendingRegister,
        );
    }
    // gfx12 counts stores apart, so a later store does not push a load out.
    let body =
        "global_load_b32 v2, v1, s[4:5] | global_store_b32 v1, v0, s[6:7] | ? | v_mov_b32 v4, v2";
    judge(
        "gfx1201",
        body,
        "s_wait_loadcnt 0",
        &["s_wait_loadcnt 1", "s_wait_storecnt 0"],
        PendingRegister,
    );
}

#[test]
fn scalar_loads_finish_in_any_order() {
    let body = "s_load_dword s8, s[4:5], 0 | s_load_dword s9, s[4:5], 4 | ? | s_mov_b32 s10, s8";
    judge("gfx942", body, "s_waitcnt lgkmcnt(0)", &["s_waitcnt lgkmcnt(1)"], PendingRegister);
    let body = "ds_read_b32 v2, v1 | s_load_dword s9, s[4:5], 4 | ? | s_waitcnt lgkmcnt(1) | v_mov_b32 v4, v2";
    judge("gfx942", body, "ds_read_b32 v3, v1", &[""], PendingRegister);
}

#[test]
fn a_load_is_pending_across_a_back_edge() {
    let body = "v_mov_b32 v2, 0 | s_mov_b32 s8, 0 | again: ? | v_mov_b32 v4, v2 | global_load_dword v2, v1, s[4:5]
        s_add_u32 s8, s8, 1 | s_cmp_lt_u32 s8, 2 | s_cbranch_scc1 again";
    judge("gfx90a", body, "s_waitcnt vmcnt(0)", &[""], PendingRegister);
}

#[test]
fn a_load_to_lds_must_be_waited_for() {
    let body =
        "s_mov_b32 m0, 0 | s_nop 0 | global_load_lds_dword v1, s[4:5] | ? | ds_read_b32 v2, v1";
    judge("gfx950", body, "s_waitcnt vmcnt(0)", &["", "s_waitcnt lgkmcnt(0)"], PendingLds);
    let load = "global_load_async_to_lds_b32 v1, v1, s[4:5]";
    judge(
        "gfx1250",
        &format!("{load} | ? | global_load_async_to_lds_b32 v1, v0, s[4:5]"),
        "s_wait_asynccnt 0",
        &[""],
        PendingLds,
    );
}

#[test]
fn wait_states_follow_the_manuals() {
    // CDNA3, 7.5: an XDL result of 4 passes may be read by VALU after 7 wait states.
    let body = "v_mov_b64 v[2:3], 0 | s_nop 1 | v_mfma_f32_16x16x16_f16 v[4:7], v[2:3], v[2:3], 0 | ? | v_mov_b32 v8, v5";
    judge("gfx942", body, "s_nop 6", &["", "s_nop 5", "s_nop 4 | s_mov_b32 s8, 0"], WaitStates);
    let body = "v_mov_b32 v2, v0 | ? | v_mov_b32_dpp v3, v2 row_shr:1 row_mask:0xf bank_mask:0xf";
    judge("gfx908", body, "s_nop 1", &["s_nop 0"], WaitStates);
    // On RDNA4 only a VALU instruction separates two WMMAs.
    let body = "v_wmma_f32_16x16x16_f16 v[8:15], v[4:7], v[4:7], 0 | ? | v_wmma_f32_16x16x16_f16 v[16:23], v[8:11], v[4:7], 0";
    judge("gfx1201", body, "v_nop", &["", "s_nop 7"], WaitStates);
}

#[test]
fn a_stall_behind_an_mfma_counts_and_a_scalar_write_ends_hazards_on_exec() {
    // The second MFMA issues three wait states after the first, whatever stands between them.
    let body = "v_mov_b64 v[2:3], 0 | s_nop 1 | v_mfma_f32_16x16x16_f16 v[4:7], v[2:3], v[2:3], 0 | ? | v_mov_b32 v8, v5";
    let other = "v_mfma_f32_16x16x16_f16 v[12:15], v[2:3], v[2:3], 0";
    let wrong = [format!("{other} | s_nop 1"), format!("s_nop 2 | {other}")];
    judge("gfx942", body, &format!("{other} | s_nop 2"), &[&wrong[0], &wrong[1]], WaitStates);
    let body = "v_cmpx_eq_u32 vcc, v0, v0 | ? | v_readfirstlane_b32 s8, v0";
    judge("gfx942", body, "s_mov_b64 exec, 1", &["s_mov_b32 exec_lo, 1"], WaitStates);
}

const EXCHANGE: &str = "v_xor_b32 v3, 256, v1 | ds_write_b32 v1, v0 | ? | ds_read_b32 v2, v3";

#[test]
fn waves_share_lds_through_a_wait_and_then_a_barrier() {
    let wrong = ["", "s_barrier", "s_waitcnt lgkmcnt(0)", "s_barrier | s_waitcnt lgkmcnt(0)"];
    judge("gfx942", EXCHANGE, "s_waitcnt lgkmcnt(0) | s_barrier", &wrong, LdsRace);
    let wrong = [
        "s_barrier_signal -1 | s_wait_dscnt 0 | s_barrier_wait -1",
        "s_wait_dscnt 0 | s_barrier_signal -1",
    ];
    judge(
        "gfx1201",
        EXCHANGE,
        "s_wait_dscnt 0 | s_barrier_signal -1 | s_barrier_wait -1",
        &wrong,
        LdsRace,
    );
}

#[test]
fn a_load_to_lds_must_not_overwrite_what_a_slower_wave_reads() {
    let body = "v_xor_b32 v3, 256, v1 | v_readfirstlane_b32 s8, v1 | ds_read_b32 v2, v3 | s_mov_b32 m0, s8 | s_nop 0 | ?
        global_load_lds_dword v1, s[4:5]";
    judge("gfx950", body, "s_waitcnt lgkmcnt(0) | s_barrier", &["s_barrier"], LdsRace);
}

#[test]
fn waves_may_write_neighbouring_bytes_or_the_same_value() {
    let body = "v_and_b32 v2, 63, v0 | v_lshrrev_b32 v3, 6, v0 | v_lshl_add_u32 v4, v2, 1, v3 | ?";
    judge("gfx942", body, "ds_write_b8 v4, v0", &["ds_write_b8 v2, v0"], LdsRace);
    judge("gfx942", body, "ds_write_b8 v2, v2 | ds_read_u8 v5, v2", &[], LdsRace);
    judge(
        "gfx942",
        body,
        "v_mov_b32 v2, 0 | ds_add_u32 v2, v0",
        &["v_mov_b32 v2, 0 | ds_write_b32 v2, v0"],
        LdsRace,
    );
}

#[test]
fn uninitialised_bits_matter_only_where_they_arrive() {
    let stored = format!("? | {STORE}");
    let masked = [
        "v_and_b32 v2, 0, v9",
        "s_mov_b64 vcc, -1 | v_cndmask_b32 v2, v9, v0, vcc",
        "v_lshlrev_b32 v2, 16, v9 | v_or_b32 v2, v2, v0 | v_and_b32 v2, 0xffff, v2",
        "s_mov_b32 s8, 0x0c0c0100 | v_perm_b32 v2, v9, v0, s8",
        "v_mad_u64_u32 v[2:3], s[8:9], v0, v0, v[0:1] | v_mov_b32 v8, 1 | v_mad_u64_u32 v[2:3], s[8:9], v0, v0, v[8:9]",
        "v_cvt_pkrtz_f16_f32 v2, v0, v9 | v_cvt_f32_f16 v2, v2",
    ];
    let reaching = [
        "",
        "v_and_b32 v2, 1, v9",
        "v_mul_f32 v2, 0, v9",
        "v_cmp_eq_u32 vcc, v9, v0 | s_nop 1 | v_cndmask_b32 v2, 0, 1, vcc",
        "ds_read_b32 v2, v1 | s_waitcnt lgkmcnt(0)",
        "ds_write_b16 v1, v0 | ds_read_b32 v2, v1 | s_waitcnt lgkmcnt(0)",
        "v_mov_b32 v8, 0 | s_nop 1 | v_mfma_f32_16x16x16_f16 v[2:5], v[8:9], v[0:1], 0 | s_nop 7",
    ];
    for right in masked {
        judge("gfx942", &stored, right, &reaching, Uninitialised);
    }
    judge(
        "gfx942",
        "? | s_cmp_eq_u32 s8, 0 | s_cbranch_scc1 on | on:",
        "s_mov_b32 s8, 0",
        &[""],
        Uninitialised,
    );
    judge("gfx942", "v_and_b32 v2, ?, v9 | ds_read_b32 v3, v2", "0", &["4"], Uninitialised);
}

#[test]
fn accesses_stay_within_buffers_lds_and_declared_registers() {
    judge(
        "gfx942",
        "global_load_dword v2, v1, s[4:5] offset:?",
        "896",
        &["897", "-1"],
        OutOfBounds,
    );
    judge("gfx942", "global_store_dword v1, v0, ?", "s[6:7]", &["s[4:5]"], OutOfBounds);
    judge("gfx942", "ds_write_b32 v1, v0 offset:?", "896", &["897"], OutOfBounds);
    judge("gfx942", "?", "", &["scratch_store_dword off, v0, off"], OutOfBounds);
    judge("gfx942", "v_mov_b32 ?, 0", "v63", &["v64"], UndeclaredRegister);
    judge("gfx942", "v_accvgpr_write_b32 ?, 0", "a15", &["a16"], UndeclaredRegister);
    judge("gfx942", "s_mov_b32 ?, 0", "s31", &["s32"], UndeclaredRegister);
}

#[test]
fn a_barrier_that_is_never_signalled_is_a_deadlock() {
    judge("gfx1201", "? | s_barrier_wait -1", "s_barrier_signal -1", &[""], Deadlock);
    // A wave that has ended no longer counts.
    let body =
        "v_readfirstlane_b32 s8, v0 | s_cmp_eq_u32 s8, 0 | s_cbranch_scc1 over | s_barrier | over:";
    run("gfx942", body, 128).clean();
}

#[test]
fn endless_loops_and_traps_end_the_run_even_without_checks() {
    for (body, kind) in [("again: s_branch again", StepLimit), ("s_trap 2", Trap)] {
        let ran = try_run("gfx942", body, [3, 64], &|launch| launch.step_limit(1000).checks(false));
        assert_eq!(ran.unwrap().kinds(), [kind]);
    }
}

#[test]
fn atomics_and_transposing_reads_need_aligned_addresses() {
    let at_zero = |access| format!("v_mov_b32 v2, 0 | v_mov_b32 v3, 0 | {access} offset:?");
    for access in [
        "ds_read_b64_tr_b16 v[4:5], v2",
        "ds_read_b64_tr_b8 v[4:5], v2",
        "ds_add_u64 v2, v[2:3]",
        "global_atomic_add_x2 v2, v[2:3], s[6:7]",
    ] {
        judge("gfx950", &at_zero(access), "8", &["2", "4"], Misaligned);
    }
}

#[test]
fn transposing_reads_and_wmmas_need_every_lane() {
    let body = "v_mov_b32 v2, 0 | s_mov_b64 exec, ? | ds_read_b64_tr_b16 v[4:5], v2";
    judge("gfx950", body, "-1", &["1", "-2"], PartialExec);
    for operation in [
        "global_load_tr16_b128 v[4:7], v1, s[4:5]",
        "v_wmma_f32_16x16x32_f16 v[8:15], v[16:23], v[16:23], 0",
    ] {
        judge("gfx1250", &format!("s_mov_b32 exec_lo, ? | {operation}"), "-1", &["1"], PartialExec);
    }
}

#[test]
fn a_read_beyond_the_lds_gives_zero_and_a_warning() {
    let ran = run(
        "gfx90a",
        &format!(
            "v_mov_b32 v3, 0x800000 | ds_read_b32 v2, v3 | s_waitcnt 0 | v_add_u32 v2, 5, v2 | {STORE}"
        ),
        1,
    );
    assert_eq!(
        (ran.kinds(), ran.report.findings[0].grade, ran.output[0]),
        (vec![ReadBeyondLds], Grade::Warning, 5)
    );
    // gfx950 grants 1,280 bytes at a time, and the rest of the block holds garbage.
    let ran = run("gfx950", &format!("ds_read_b32 v2, v1 offset:1024 | s_waitcnt 0 | {STORE}"), 1);
    assert_eq!(ran.kinds(), [ReadBeyondLds, Uninitialised]);
}

#[test]
fn a_vgpr_past_accum_offset_is_an_agpr() {
    let ran = run("gfx942", &format!("v_mov_b32 v50, 7 | v_accvgpr_read_b32 v2, a2 | {STORE}"), 1);
    assert_eq!((ran.kinds(), ran.output[0]), (vec![AliasedRegister], 7));
}

#[test]
fn a_run_goes_on_past_any_number_of_findings() {
    let body = format!(
        ".rept 200 | ds_read_b32 v3, v1 | v_mov_b32 v4, v3 | .endr | v_mov_b32 v2, 9 | {STORE}"
    );
    let ran = run("gfx942", &body, 1);
    assert_eq!((ran.kinds(), ran.output[0]), (vec![PendingRegister; 200], 9));
}
