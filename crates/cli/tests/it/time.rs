//! `wavesmith run --time`.

use std::fs;

use tempfile::TempDir;

use crate::{json_in, wavesmith_in};

/// A case whose loop has a conflicting read on line 6, and `wait` before that read's use.
fn case(wait: &str) -> TempDir {
    let kernel = format!(
        ".amdgcn_target \"amdgcn-amd-amdhsa--gfx942\"
        k: v_lshlrev_b32 v1, 7, v0
        s_mov_b32 s4, 10
        v_mov_b32 v2, 0
        top:
        ds_read_b128 v[4:7], v1
        {wait}
        v_mfma_f32_16x16x16_f16 v[8:11], v[4:5], v[6:7], 0
        s_sub_u32 s4, s4, 1
        s_cmp_lg_u32 s4, 0
        s_cbranch_scc1 top
        s_endpgm
        .amdhsa_kernel k
        .amdhsa_group_segment_fixed_size 8192
        .amdhsa_next_free_vgpr 12
        .amdhsa_next_free_sgpr 8
        .amdhsa_accum_offset 12
        .end_amdhsa_kernel"
    );
    let launch = r#"{"target": "gfx942", "kernel": "k", "grid": [1, 1, 1],
        "workgroup": [64, 1, 1], "dynamic_lds_bytes": 0, "args": []}"#;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kernel.s"), kernel).unwrap();
    fs::write(folder.path().join("launch.json"), launch).unwrap();
    folder
}

#[test]
fn gives_cycles_the_main_loop_and_the_lines_at_fault() {
    let folder = case("s_waitcnt lgkmcnt(0)");
    let (status, all) = json_in(folder.path(), "run . --time --iterations 110");
    assert_eq!((status, &all["passed"]), (0, &true.into()), "{all}");
    let main = &all["main_loop"];
    let period = main["cycles_per_iteration"].as_f64().unwrap();
    // One of four SIMDs has 16 cycles of matrix work.
    assert_eq!(main["mfma_busy"], 4.0 / period);
    assert_eq!(
        (&main["instructions"][0]["line"], &main["conflict_cycles"]),
        (&6.into(), &56.0.into())
    );
    assert_eq!(all["extrapolated_cycles"], all["cycles"].as_u64().unwrap() + 100 * period as u64);

    assert_eq!(json_in(folder.path(), "run . --time-only").1["cycles"], all["cycles"]);
    let text = wavesmith_in(folder.path(), &["run", ".", "--time"]).stdout;
    assert!(String::from_utf8(text).unwrap().contains("56  ds_read_b128 v[4:7], v1"));
    assert_eq!(json_in(folder.path(), "run . --iterations 5").0, 2);
}

#[test]
fn a_faulty_kernel_is_timed_and_still_fails() {
    let (status, all) = json_in(case("").path(), "run . --time");
    assert_eq!((status, &all["main_loop"]["iterations"]), (1, &10.into()));
}

/// `run` moves real data where `--time` moves none, and must still find the same launch.
#[test]
fn a_saved_case_takes_as_long_as_its_kernel() {
    let folder = tempfile::tempdir().unwrap();
    for line in [
        "gemm --tile 32x32x32 --size 99x70x3001 --split-k 3",
        "attention --arch gfx950 --head-dim 64 --tile 64x32 --causal --seq 300",
        "attention --arch gfx942 --head-dim 128 --tile 64x32 --causal --seq 128",
        "softmax --arch gfx1201 --cols 64 --size 700x1000",
    ] {
        let timed = json_in(folder.path(), &format!("{line} --time --save-case case")).1;
        let ran = json_in(folder.path(), "run case --time-only").1;
        let [timed, ran] = [timed, ran].map(|all| all["microseconds"].as_f64().unwrap());
        assert!((timed / ran - 1.0).abs() < 0.01, "{line}: {timed} and {ran}");
    }
}

#[test]
fn a_report_named_svg_is_the_timeline_alone() {
    let folder = tempfile::tempdir().unwrap();
    let report = |size: &str, name: &str| {
        let line = format!("gemm --tile 64x64x32 --size {size} --report {name}");
        (crate::json_in(folder.path(), &line).0, std::fs::read_to_string(folder.path().join(name)))
    };
    let (picture, page) =
        (report("64x64x4096", "a.SVG").1.unwrap(), report("64x64x4096", "a.html"));
    assert!(picture.starts_with("<svg xmlns") && picture.contains("<title>v_mfma"));
    let bars = |text: &str| text.matches(r#"class="bar""#).count();
    assert_eq!(bars(&picture), bars(&page.1.unwrap()));
    assert!(matches!(report("64x64x8", "short.svg"), (2, Err(_))), "there is no loop to draw");
}

#[test]
fn experts_are_timed_by_the_workgroups_that_have_tokens() {
    let line = "moe --arch MI355X --type bf16 --experts 32 --top-k 4 --size 2880x8x2880";
    let all = crate::json(&format!("{line} --tile 64x16x128 --routing random --time")).1;
    // The 32 choices reach far more than 10 experts, whose weights come at no more than 8 TB/s.
    let least = 10.0 * 2880.0 * 2880.0 * 2.0 / 8e6;
    assert!(all["microseconds"].as_f64().unwrap() > least, "{all}");
    assert!(all["main_loop"]["mfma_busy"].as_f64().unwrap() > 0.0, "{all}");
}
