//! Calls, long branches and data, as clang writes them.

use wavesim::{FindingKind, Kernel, Launch, Memory, SimError};

use crate::{run, try_run, v2};

fn address(symbol: &str, relocation: &str, offset: i32) -> String {
    format!(
        "s_getpc_b64 s[8:9] | s_add_u32 s8, s8, {symbol}@{relocation}@lo+{} | s_addc_u32 s9, s9, {symbol}@{relocation}@hi+{}",
        offset + 4,
        offset + 12
    )
}

const TABLE: &str = ".rodata | .long 1 | table: .long 20, 300 | pointer: .quad table+4 | .text";

#[test]
fn tables_are_reached_directly_and_through_pointers() {
    let load = "v_mov_b32 v2, 0 | global_load_dword v2, v2, s[8:9]";
    let follow = "s_load_dwordx2 s[8:9], s[8:9], 0 | s_waitcnt lgkmcnt(0)";
    let value = |code: String| v2("gfx942", &format!("{TABLE} | {code} | {load}"))[0];
    assert_eq!(value(address("table", "rel32", 4)), 300);
    assert_eq!(value(format!("{} | {follow}", address("pointer", "rel32", 0))), 300);
    assert_eq!(value(format!("{} | {follow}", address("table", "gotpcrel32", 0))), 20);
}

#[test]
fn a_function_returns_to_each_caller_and_is_checked_like_the_kernel() {
    let body = |wait| {
        format!(
            "{} | v_mov_b32 v2, 0 | s_swappc_b64 s[30:31], s[8:9] | s_swappc_b64 s[30:31], s[8:9]
            global_store_dword v1, v2, s[6:7] | s_endpgm
            .type add,@function | add: global_load_dword v3, v1, s[4:5] | {wait}
            v_add_u32 v2, v2, v3 | s_setpc_b64 s[30:31]",
            address("add", "rel32", 0)
        )
    };
    assert_eq!(run("gfx942", &body("s_waitcnt vmcnt(0)"), 2).clean()[..2], [2000, 2002]);
    assert!(run("gfx942", &body(""), 2).kinds().contains(&FindingKind::PendingRegister));
}

#[test]
fn a_long_branch_lands_on_its_label() {
    let body =
        "v_mov_b32 v2, 1 | s_getpc_b64 s[8:9] | here: s_add_u32 s8, s8, (far-here)&4294967295
        s_addc_u32 s9, s9, (far-here)>>32 | s_setpc_b64 s[8:9] | v_mov_b32 v2, 2 | far:";
    assert_eq!(v2("gfx90a", body)[0], 1);
}

#[test]
fn distances_may_be_numbers_and_instructions_words() {
    let jump = |distance| {
        format!("v_mov_b32 v2, 1 | s_getpc_b64 s[8:9] | s_add_u32 s8, s8, {distance} | s_addc_u32 s9, s9, 0
            s_setpc_b64 s[8:9] | v_mov_b32 v2, 200 | v_add_u32 v2, 10, v2")
    };
    assert_eq!([12, 20, 24].map(|distance| v2("gfx942", &jump(distance))[0]), [210, 11, 1]);
    assert_eq!(run("gfx942", &jump(16), 1).kinds(), [FindingKind::OutOfBounds], "within a literal");
    // The words are `v_mov_b32 v2, 3` and a branch over one dword.
    assert_eq!(v2("gfx942", ".long 0x7e040283, 0xbf820001 | v_mov_b32 v2, 4")[0], 3);
    let call = "s_call_b64 s[8:9], 1 | s_branch 2 | v_mov_b32 v2, 6 | s_setpc_b64 s[8:9]";
    assert_eq!(v2("gfx90a", call)[0], 6);
}

#[test]
fn a_kernel_with_preloaded_arguments_starts_at_byte_256() {
    let traps = |nops: usize, preload| {
        let text = format!(
            ".amdgcn_target \"amdgcn-amd-amdhsa--gfx942\" | k: s_branch slow | slow: s_trap 2 | .rept {nops} | s_nop 0 | .endr | s_endpgm
            .amdhsa_kernel k | .amdhsa_next_free_vgpr 4 | .amdhsa_next_free_sgpr 4 | .amdhsa_accum_offset 4
            .amdhsa_user_sgpr_kernarg_preload_length 1 | .end_amdhsa_kernel"
        );
        let kernel = Kernel::new(&isa::parse(&text.replace('|', "\n")).unwrap().programs[0])?;
        let report =
            Launch::new(&kernel, [1; 3], &[0; 4]).preload(preload).run(&mut Memory::new())?;
        Ok(!report.findings.is_empty())
    };
    assert_eq!([traps(62, true), traps(62, false)], [Ok(false), Ok(true)]);
    assert_eq!(traps(10, true), Err(SimError::NoPreloadedEntry));
}

#[test]
fn addresses_that_cannot_be_followed_are_refused_or_found() {
    let outcome = try_run("gfx942", &address("absent", "rel32", 0), [1, 1], &|launch| launch);
    assert!(matches!(outcome, Err(SimError::Unsupported { .. })));
    assert_eq!(run("gfx942", "s_setpc_b64 s[4:5]", 1).kinds(), [FindingKind::OutOfBounds]);
}
