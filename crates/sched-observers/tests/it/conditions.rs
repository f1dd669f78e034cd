//! Branches whose outcomes depend on one another.

use sched_observers::Strictness;

use crate::support::{assert_verdicts, verdicts_with};

/// Has an error just if `first` can jump while `second` falls through.
fn guarded_twice(first: &str, second: &str) -> String {
    let text = format!(
        "global_load_dword v1, v0, s[2:3]; {first} skip; global_load_dword v2, v0, s[2:3];\
         skip: {second} done; s_waitcnt vmcnt(1); v_mov_b32 v3, v1; done: s_endpgm"
    );
    text.replace(';', "\n")
}

fn has_error(text: &str) -> bool {
    verdicts_with("gfx942", text, Strictness::Required).iter().any(|v| v.contains("error"))
}

#[test]
fn a_condition_that_has_not_changed_goes_the_same_way() {
    let equal = "s_cmp_eq_u32 s4, 1; s_cbranch_scc1";
    let masked = "s_and_b32 s9, s4, 0x3fff; s_cmp_eq_u32 s9, 1; s_cbranch_scc1";
    let by_vcc = "s_and_b64 vcc, exec, s[6:7]; s_cbranch_vccz";
    let by_lanes = "v_cmp_lt_f32 vcc, v8, v9; s_cbranch_vccnz";
    let pairs = [
        (equal, equal),
        (equal, "s_cbranch_scc1"),
        (equal, "s_cmp_lg_u32 s4, 1; s_cbranch_scc0"),
        (equal, "s_cmpk_le_i32 s4, 2; s_cbranch_scc1"),
        (equal, "s_mov_b32 s8, s4; s_mov_b32 s4, 0; s_cmp_eq_u32 1, s8; s_cbranch_scc1"),
        ("s_cmp_lt_i32 s4, s5; s_cbranch_scc1", "s_cmp_le_i32 s5, s4; s_cbranch_scc0"),
        ("s_bitcmp1_b32 s4, 3; s_cbranch_scc1", "s_bitcmp0_b32 s4, 3; s_cbranch_scc0"),
        (
            "s_cmp_eq_u32 s4, 1; s_cselect_b32 s8, 7, 0; s_cbranch_scc1",
            "s_cmp_lg_u32 s8, 0; s_cbranch_scc1",
        ),
        ("s_cbranch_execz", "s_cbranch_execz"),
        (masked, masked),
        (by_vcc, by_vcc),
        (by_lanes, by_lanes),
    ];
    for (first, second) in pairs {
        assert!(!has_error(&guarded_twice(first, second)), "{first}, then {second}");
    }
    let text = guarded_twice(equal, equal);
    assert_verdicts("gfx942", &text, &[]);
    assert_eq!(verdicts_with("gfx942", &text, Strictness::Cautious), ["8 error pending-register"]);
}

#[test]
fn a_condition_that_may_have_changed_goes_either_way() {
    let equal = "s_cmp_eq_u32 s4, 1; s_cbranch_scc1";
    let pairs = [
        (equal, "s_add_u32 s4, s4, s5; s_cmp_eq_u32 s4, 1; s_cbranch_scc1"),
        (equal, "s_movreld_b32 s0, s9; s_cmp_eq_u32 s4, 1; s_cbranch_scc1"),
        (equal, "s_cmp_eq_u32 s4, 2; s_cbranch_scc1"),
        (equal, "s_cmp_eq_u32 s5, 1; s_cbranch_scc1"),
        (equal, "s_add_u32 s8, s8, s9; s_cbranch_scc1"),
        ("s_cmp_lt_i32 s4, 2; s_cbranch_scc1", "s_cmp_lt_u32 s4, 2; s_cbranch_scc1"),
        ("s_cbranch_vccz", "v_cmp_class_f32 vcc, v8, v9; s_cbranch_vccz"),
        ("s_cbranch_execz", "s_mov_b32 exec_hi, s9; s_cbranch_execz"),
    ];
    for (first, second) in pairs {
        assert!(has_error(&guarded_twice(first, second)), "{first}, then {second}");
    }
}

#[test]
fn a_flag_tells_which_way_came_before() {
    let text = |flag| {
        format!(
            "s_mov_b32 s8, 0\ns_cbranch_vccz skip\nds_read_b32 v1, v0\ns_mov_b32 s8, {flag}
             skip: s_cmp_eq_u32 s8, 1\ns_cbranch_scc1 done\nv_mov_b32 v1, 0\ndone: s_endpgm"
        )
    };
    assert!(!has_error(&text(1)));
    assert!(has_error(&text(2)));
}

#[test]
fn an_outcome_lasts_round_a_loop_only_if_its_register_does() {
    let text = |change| {
        format!(
            "top: s_cmp_eq_u32 s4, 1\ns_cbranch_scc0 other\nds_read_b32 v1, v0
             other: s_cmp_eq_u32 s4, 1\ns_cbranch_scc1 next\nv_mov_b32 v2, v1
             next: {change}\ns_cbranch_vccz top\ns_endpgm"
        )
    };
    assert!(!has_error(&text("s_add_u32 s5, s5, 1")));
    assert!(has_error(&text("s_add_u32 s4, s4, 1")));
    assert!(has_error(&text("v_readfirstlane_b32 s4, v9")));
}

/// The paths that inputs really take, checked as straight code, are the independent judge.
#[test]
fn guarded_code_has_an_error_just_if_some_input_meets_one() {
    const BODIES: [&str; 5] = [
        "ds_read_b32 v1, v0",
        "ds_read_b32 v2, v0",
        "s_waitcnt lgkmcnt(0)",
        "s_waitcnt lgkmcnt(1)",
        "v_mov_b32 v3, v1",
    ];
    let mut random = fastrand::Rng::with_seed(16);
    let mut faulty = 0;
    for _ in 0..300 {
        // Each body is skipped if a register is equal to, or less than, a constant.
        let guards: Vec<_> = (0..6)
            .map(|_| {
                (random.usize(..2), random.bool(), random.u32(1..3), BODIES[random.usize(..5)])
            })
            .collect();
        let guarded = (0..).zip(&guards).map(|(label, (register, equal, constant, body))| {
            let relation = if *equal { "eq" } else { "lt" };
            format!("s_cmp_{relation}_u32 s{register}, {constant}\ns_cbranch_scc1 l{label}\n{body}\nl{label}:\n")
        });
        let text = guarded.collect::<String>() + "s_endpgm";
        let is_met = (0..16).map(|inputs| [inputs % 4, inputs / 4]).any(|inputs| {
            let taken = guards.iter().filter(|&&(register, equal, constant, _)| {
                if equal { inputs[register] != constant } else { inputs[register] >= constant }
            });
            has_error(
                &(taken.map(|guard| format!("{}\n", guard.3)).collect::<String>() + "s_endpgm"),
            )
        });
        assert_eq!(has_error(&text), is_met, "{text}");
        faulty += usize::from(is_met);
    }
    assert!((30..270).contains(&faulty), "{faulty}");
}
