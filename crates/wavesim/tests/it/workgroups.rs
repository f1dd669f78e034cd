//! Data that passes between workgroups, with the sequences that clang emits for agent scope.

use wavesim::{FindingKind, FindingKind::*, Order};

use crate::try_run;

const ORDERS: [Order; 4] =
    [Order::Parallel, Order::Seeded(1), Order::Seeded(2), Order::OneAtATime(3)];

/// A target's release, the modifier of a returning atomic, and its acquire.
const FENCES: [(&str, &[&str], &str, &[&str]); 4] = [
    ("gfx90a", &["s_waitcnt vmcnt(0)"], "glc", &["buffer_wbinvl1_vol"]),
    ("gfx942", &["buffer_wbl2 sc1", "s_waitcnt vmcnt(0)"], "sc0", &["buffer_inv sc1"]),
    (
        "gfx1201",
        &["s_wait_storecnt 0"],
        "th:TH_ATOMIC_RETURN scope:SCOPE_DEV",
        &["global_inv scope:SCOPE_DEV"],
    ),
    (
        "gfx1250",
        &["global_wb scope:SCOPE_DEV", "s_wait_storecnt 0"],
        "th:TH_ATOMIC_RETURN scope:SCOPE_DEV",
        &["global_inv scope:SCOPE_DEV"],
    ),
];

/// Three workgroups of one thread store 5, 6 and 7 and count themselves; the last adds them up.
fn split_sum(target: &str, release: &[&str], returning: &str, acquire: &[&str]) -> String {
    let wait = if target.starts_with("gfx9") { "s_waitcnt vmcnt(0)" } else { "s_wait_loadcnt 0" };
    let (release, acquire) = (release.join("|"), acquire.join("|"));
    format!(
        "v_lshlrev_b32 v2, 2, s2 | v_add3_u32 v3, s2, 5, 0 | v_mov_b32 v4, 1
        global_store_dword v2, v3, s[6:7] offset:16 | {release}
        global_atomic_add v5, v1, v4, s[6:7] offset:4 {returning} | {wait} | {acquire}
        v_readfirstlane_b32 s8, v5 | s_cmp_eq_u32 s8, 2 | s_cbranch_scc0 over
        global_load_dwordx3 v[6:8], v1, s[6:7] offset:16 | {wait}
        v_add3_u32 v6, v6, v7, v8 | global_store_dword v1, v6, s[6:7]
        global_store_dword v1, v1, s[6:7] offset:4 | over:"
    )
}

#[test]
fn the_last_to_arrive_may_read_what_the_others_released() {
    for ((target, release, returning, acquire), order) in
        FENCES.into_iter().flat_map(|f| ORDERS.map(|o| (f, o)))
    {
        let body = split_sum(target, release, returning, acquire);
        let output = try_run(target, &body, [3, 1], &|launch| launch.order(order)).unwrap().clean();
        assert_eq!(output[..2], [18, 0]);
    }
}

#[test]
fn every_step_of_release_and_acquire_is_needed() {
    for (target, release, returning, acquire) in FENCES {
        let mut bodies = vec![split_sum(target, release, returning, &[])];
        for step in 0..release.len() {
            let mut weakened = release.to_vec();
            weakened.remove(step);
            bodies.push(split_sum(target, &weakened, returning, acquire));
        }
        for (body, order) in bodies.iter().flat_map(|body| ORDERS.map(|order| (body, order))) {
            let ran = try_run(target, body, [3, 1], &|launch| launch.order(order)).unwrap();
            assert_eq!(ran.kinds(), [GlobalRace], "{target}: {body}");
        }
    }
}

#[test]
fn barriers_let_one_wave_release_and_acquire_for_all() {
    let body = |barrier| {
        format!(
            "v_lshl_add_u32 v2, s2, 9, v1 | v_add_u32 v3, 1, v0 | v_mov_b32 v4, 1 | v_mov_b32 v6, 0
            v_cmp_eq_u32 vcc, 0, v0 | s_and_saveexec_b64 s[8:9], vcc | s_not_b64 exec, exec
            global_store_dword v2, v3, s[6:7] | s_waitcnt vmcnt(0) | {barrier} | s_not_b64 exec, exec | s_cbranch_execz told
            buffer_wbl2 sc1 | s_waitcnt vmcnt(0) | global_atomic_add v5, v6, v4, s[6:7] sc0 | s_waitcnt vmcnt(0)
            buffer_inv sc1 | ds_write_b32 v6, v5 | s_waitcnt lgkmcnt(0)
            told: s_mov_b64 exec, s[8:9] | s_barrier | ds_read_b32 v5, v6 | s_waitcnt lgkmcnt(0)
            v_cmpx_eq_u32 vcc, 1, v5 | v_cmpx_lt_u32 vcc, 63, v0 | s_nop 4 | v_xor_b32 v2, 512, v2 | global_load_dword v7, v2, s[6:7]"
        )
    };
    for order in [Order::OneAtATime(1), Order::Seeded(4)] {
        let run = |barrier| {
            try_run("gfx942", &body(barrier), [2, 128], &|launch| launch.order(order)).unwrap()
        };
        assert_eq!(run("s_barrier").clean()[0], 2);
        assert_eq!(run("").kinds(), [GlobalRace]);
    }
}

#[test]
fn unordered_writes_race_unless_they_agree() {
    let run = |target, value| {
        try_run(
            target,
            &format!("v_add_u32 v2, {value}, v0 | global_store_dword v1, v2, s[6:7]"),
            [2, 64],
            &|l| l,
        )
    };
    for target in ["gfx90a", "gfx942"] {
        assert_eq!(run(target, "s2").unwrap().kinds(), [GlobalRace]);
        assert_eq!(run(target, "7").unwrap().clean()[1], 8);
    }
}

/// Each workgroup spins until the counter equals `turn`, then adds one to it.
fn relay(turn: &str) -> String {
    format!(
        "{turn} | again: global_load_dword v2, v1, s[6:7] sc1 | s_waitcnt vmcnt(0) | v_readfirstlane_b32 s9, v2
        s_cmp_eq_u32 s9, s8 | s_cbranch_scc0 again | v_mov_b32 v2, 1 | global_atomic_add v1, v2, s[6:7]"
    )
}

#[test]
fn workgroups_may_wait_for_later_ones_unless_they_run_one_at_a_time() {
    let run = |turn, order| {
        try_run("gfx942", &relay(turn), [12, 1], &|launch| launch.order(order)).unwrap()
    };
    for order in [Order::Parallel, Order::Seeded(1)] {
        assert_eq!(run("s_sub_u32 s8, 11, s2", order).clean()[0], 12);
        assert_eq!(run("s_sub_u32 s8, 12, s2", order).kinds(), [Deadlock]);
    }
    assert_eq!(run("s_sub_u32 s8, 11, s2", Order::OneAtATime(1)).kinds(), [Deadlock]);
}

#[test]
fn a_seed_decides_the_order() {
    let body = "v_mov_b32 v2, 1 | v_lshlrev_b32 v3, 2, s2 | global_atomic_add v2, v1, v2, s[6:7] sc0 | s_waitcnt vmcnt(0)
        global_store_dword v3, v2, s[6:7] offset:4";
    let arrivals = |seed| {
        try_run("gfx942", body, [12, 1], &|launch| launch.order(Order::Seeded(seed)))
            .unwrap()
            .clean()
    };
    assert_eq!(arrivals(1), arrivals(1));
    assert_ne!(arrivals(1), arrivals(2));
}

#[test]
fn waves_of_one_workgroup_pass_data_through_memory_only_across_a_barrier() {
    let exchange = |barrier: &str, stored: &str| {
        let body = format!(
            "v_add_u32 v2, 1, v0 | global_store_dword v1, v2, s[6:7] | s_waitcnt vmcnt(0) | {barrier}
            v_xor_b32 v3, 256, v1 | global_load_dword v4, v3, s[6:7] | s_waitcnt vmcnt(0)
            global_store_dword v1, {stored}, s[6:7] offset:512"
        );
        crate::run("gfx942", &body, 128)
    };
    assert_eq!(exchange("s_barrier", "v4").clean()[128..130], [65, 66]);
    assert_eq!(exchange("", "v4").kinds(), [GlobalRace]);
    assert_eq!(exchange("", "v0").kinds(), [], "a value that is not used does no harm");
}

/// Two waves aim at the same 32 dwords, through `v3`. Wave `early` runs `first`, and the other
/// `second`. `v2` holds the wave's number plus one.
fn two_waves(
    target: &str,
    early: u32,
    first: &str,
    between: &str,
    second: &str,
) -> Vec<FindingKind> {
    let shift = if target.starts_with("gfx9") { 6 } else { 5 };
    let body = format!(
        "v_and_b32 v3, 124, v1 | v_lshrrev_b32 v2, {shift}, v0 | s_nop 0 | v_readfirstlane_b32 s8, v2
        v_add3_u32 v2, v2, 1, 0 | s_cmp_eq_u32 s8, {early} | s_cbranch_scc0 on | {first}
        on: {between} | s_cbranch_scc1 over | {second} | over:"
    );
    crate::run(target, &body, 2 << shift).kinds()
}

const STORE: &str = "global_store_dword v3, v2, s[6:7]";

#[test]
fn waves_of_one_workgroup_race_whichever_the_simulator_runs_first() {
    let copy = "global_load_dword v4, v3, s[6:7] | s_waitcnt vmcnt(0) | global_store_dword v3, v4, s[6:7] offset:512";
    let add = "global_atomic_add v3, v2, s[6:7]";
    for (first, second) in [(STORE, STORE), (STORE, copy), (copy, STORE), (STORE, add)] {
        for early in [0, 1] {
            assert_eq!(two_waves("gfx942", early, first, "", second), [GlobalRace], "{first}");
            assert_eq!(two_waves("gfx942", early, first, "s_barrier", second), []);
        }
    }
    assert_eq!(two_waves("gfx942", 0, add, "", add), []);
    for target in ["gfx908", "gfx90a", "gfx1201", "gfx1250"] {
        assert_eq!(two_waves(target, 0, STORE, "", STORE), [GlobalRace], "{target}");
    }
}

#[test]
fn waves_may_store_the_same_value_but_not_then_another() {
    let store = |value| format!("v_mov_b32 v4, {value} | global_store_dword v3, v4, s[6:7]");
    for early in [0, 1] {
        let race = |first: &str, second: &str| two_waves("gfx942", early, first, "", second);
        assert_eq!(race(&store(5), &store(5)), []);
        assert_eq!(race(&store(5), &format!("{} | {}", store(5), store(7))), [GlobalRace]);
        // The buffer starts as zeros, so only one of these changes it.
        assert_eq!(race(&store(0), &store(7)), [GlobalRace]);
    }
}

/// The sequences are those of LLVM's memory model, for a release and an acquire at workgroup scope.
#[test]
fn a_barrier_on_gfx12_needs_its_waits_and_in_wgp_mode_an_invalidation() {
    let barrier = |before: &str, after: &str| {
        format!("{before} | s_barrier_signal -1 | s_barrier_wait -1 | {after}")
    };
    let load = "global_load_b32 v4, v3, s[6:7]";
    let copy = format!("{load} | s_wait_loadcnt 0 | global_store_b32 v3, v4, s[6:7] offset:512");
    for target in ["gfx1201", "gfx1250"] {
        for (first, wait, data) in
            [(STORE, "s_wait_storecnt 0", "v0"), (load, "s_wait_loadcnt 0", "v4")]
        {
            let used = format!(
                "s_cbranch_scc0 unused | s_wait_loadcnt 0 | global_store_b32 v3, {data}, s[6:7] offset:512 | unused:"
            );
            assert_eq!(two_waves(target, 0, first, &barrier(wait, &used), STORE), []);
            assert_eq!(two_waves(target, 0, first, &barrier("", &used), STORE), [GlobalRace]);
        }
    }
    let read =
        |target, after| two_waves(target, 0, STORE, &barrier("s_wait_storecnt 0", after), &copy);
    assert_eq!(read("gfx1201", "global_inv scope:SCOPE_SE"), []);
    assert_eq!(read("gfx1201", ""), [GlobalRace]);
    assert_eq!(read("gfx1250", ""), []);
}

#[test]
fn a_launch_that_is_run_again_for_an_unused_read_takes_effect_once() {
    let body = "v_mov_b32 v3, 0 | v_mov_b32 v2, 1 | global_load_dword v4, v3, s[6:7] | global_atomic_add v3, v2, s[6:7]";
    assert_eq!(crate::run("gfx942", body, 128).clean()[0], 128);
}
