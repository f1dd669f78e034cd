//! The headline main loops keep the figures that the documentation gives. All are simulated.

use tempfile::tempdir;

use crate::json_in;

/// Per wave and K tile.
struct Loop {
    busy: f64,
    conflict_cycles: f64,
    others: f64,
    valu: f64,
    nops: f64,
}

/// Times 24 K tiles of `depth` in one workgroup, whose waves each have `matrix` instructions a tile.
fn main_loop(flags: &str, depth: u32, matrix: u32) -> Loop {
    let folder = tempdir().unwrap();
    let line = format!(
        "gemm {flags} --tile 256x256x{depth} --size 256x256x{} --save-case case",
        24 * depth
    );
    let (status, report) = json_in(folder.path(), &line);
    assert_eq!(status, 0, "{report}");
    let (_, timing) = json_in(folder.path(), "run case --time-only");
    let count = |kind: &str| report["resources"]["main_loop"][kind].as_f64().unwrap();
    let tiles = count("matrix") / f64::from(matrix);
    Loop {
        busy: timing["main_loop"]["mfma_busy"].as_f64().unwrap(),
        conflict_cycles: timing["main_loop"]["conflict_cycles"].as_f64().unwrap(),
        others: (count("total") - count("matrix")) / tiles,
        valu: count("valu") / tiles,
        nops: count("nops") / tiles,
    }
}

#[test]
fn the_main_loop_holds_the_only_copy_of_the_products() {
    // MXFP4's default tile is refilled piece by piece, and such a loop cannot resume.
    let mxfp4 = "--arch gfx950 --type fp4 --mx --tile 256x256x256";
    for flags in ["--arch gfx942", "--arch gfx950", mxfp4, "--arch gfx1201"] {
        let folder = tempdir().unwrap();
        let (_, report) = json_in(folder.path(), &format!("gemm {flags} -o out"));
        let matrix = |part: &str| report["resources"][part]["matrix"].as_u64().unwrap();
        // Products of integer zeros only clear and copy registers.
        let assembly = std::fs::read_to_string(folder.path().join("out/kernel.s")).unwrap();
        let moves = assembly.matches("v_mfma_i32_").count() as u64;
        assert_eq!(matrix("instructions") - moves, matrix("main_loop"), "{flags}");
    }
}

#[test]
fn tn_loops_are_at_the_matrix_units_limit() {
    for (flags, depth, matrix, least_busy, most_others) in [
        ("--arch gfx942", 64, 128, 0.97, None),
        ("--arch gfx942 --waves 4", 64, 256, 0.90, Some(110.0)),
        ("--arch gfx950 --waves 4", 64, 128, 0.97, Some(90.0)),
        ("--arch gfx950", 64, 64, 0.97, Some(90.0)),
        ("--arch gfx950 --type fp8", 128, 32, 0.97, None),
        ("--arch gfx950 --type fp4 --mx", 256, 64, 0.94, None),
    ] {
        let Loop { busy, conflict_cycles, others, valu, nops } = main_loop(flags, depth, matrix);
        assert!(busy >= least_busy, "{flags}: {busy} busy");
        assert!(
            most_others.is_none_or(|most| others <= most),
            "{flags}: {others} other instructions"
        );
        // The addresses of MX scales alternate between their buffers.
        let flips = f64::from(flags.contains("--mx"));
        assert_eq!([conflict_cycles, valu, nops], [0.0, flips, 0.0], "{flags}");
    }
}

#[test]
fn the_other_layouts_stay_close() {
    for (arch, matrix) in [("gfx942", 128), ("gfx950", 64)] {
        for layout in ["NN", "NT", "TT"] {
            let busy = main_loop(&format!("--arch {arch} --layout {layout}"), 64, matrix).busy;
            assert!(busy >= 0.90, "{arch} {layout}: {busy} busy");
        }
    }
}
