//! Calls, long branches and data, as clang writes them.

use wavesim::{FindingKind, SimError};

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
fn addresses_that_cannot_be_followed_are_refused_or_found() {
    for body in ["s_getpc_b64 s[8:9] | s_add_u32 s8, s8, 64", &address("absent", "rel32", 0)] {
        let outcome = try_run("gfx942", body, [1, 1], &|launch| launch);
        assert!(matches!(outcome, Err(SimError::Unsupported { .. })), "{body}");
    }
    assert_eq!(run("gfx942", "s_setpc_b64 s[4:5]", 1).kinds(), [FindingKind::OutOfBounds]);
}
