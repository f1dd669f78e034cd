//! GEMMs with no tiling flags are right and fast in every layout. All speeds are simulated.

use tempfile::tempdir;

use crate::{json, json_in};

/// One of each way in which a factor reaches the matrix unit.
const KINDS: [&str; 18] = [
    "gfx90a --type f64 --layout NT",
    "gfx942 --type xf32 --layout NT",
    "gfx942 --type bf16 --layout NT",
    "gfx942 --type i8 --layout NN",
    "gfx942 --type fp8 --layout NT",
    "gfx950 --type f16 --layout TN",
    "gfx950 --type f16 --layout NT",
    "gfx950 --type fp4 --layout NN",
    "gfx950 --type fp4 --layout NT",
    "gfx950 --type fp8 --layout TT --mx",
    "gfx950 --type fp6 --layout TN",
    "gfx950 --type-a bf6 --type-b fp4 --layout TN",
    "gfx950 --type fp4 --layout TT --mx",
    "gfx950 --type fp4 --layout NT --mx",
    "gfx950 --type fp4 --layout NN --scales mx-swizzled",
    "gfx950 --type fp8 --layout TN --scales mx-swizzled",
    "gfx1201 --type f16 --layout NT",
    "gfx1201 --type fp8 --layout NT",
];

#[test]
fn default_kernels_keep_the_matrix_unit_busy_with_tiles_of_middle_size() {
    for kind in KINDS {
        let (_, report) = json(&format!("gemm --arch {kind} --time"));
        let busy = report["main_loop"]["mfma_busy"].as_f64().unwrap();
        assert!(busy >= 0.85, "{kind}: {busy} busy");
        let tile = report["spec"]["tile"].as_str().unwrap();
        let sizes = ["128x128x", "256x128x", "128x256x"];
        assert!(sizes.iter().any(|size| tile.starts_with(size)), "{kind}: {tile}");
    }
}

#[test]
fn default_kernels_are_right_with_every_edge_cut() {
    for kind in KINDS {
        // Three K steps and a part, in one workgroup.
        let k = match () {
            () if kind.contains("f64") || kind.contains("f32") => 54,
            () if kind.contains("f16") => 202,
            () if kind.contains("p6") || kind.contains("f6 ") => 1588,
            () if kind.contains("mx") => 864,
            () if kind.contains("fp4") => 778,
            () => 416,
        };
        let (status, report) = json(&format!("gemm --arch {kind} --size 118x70x{k} --verify"));
        assert_eq!(status, 0, "{kind}: {report:#}");
    }
}

/// `--verify` checks each access against the barriers as it runs, and `check` against every path.
#[test]
fn buffers_that_are_refilled_piece_by_piece_have_no_races() {
    let folder = tempdir().unwrap();
    for flags in [
        "--type fp6 --size 37x21x2052 --lda 2060 --ldb 2052",
        "--type fp6 --mx --size 261x9x1568",
        "--type fp4 --mx --layout NT --size 38x22x4640",
        "--type-a fp4 --type-b fp6 --mx --size 5x7x2592",
        "--type f16 --tile 256x256x128 --size 9x7x391 --lda 393",
    ] {
        let (status, report) =
            json_in(folder.path(), &format!("gemm --arch gfx950 {flags} --verify -o ."));
        assert_eq!(status, 0, "{flags}: {report:#}");
        let (_, report) = json_in(folder.path(), "fix kernel.s -o fixed.s");
        assert_eq!(report["findings"], serde_json::json!([]), "{flags}");
    }
}

#[test]
fn gathered_rows_of_six_bits_are_fetched_by_whole_lines() {
    let flags = "--tile 64x32x512 --experts 2 --top-k 1 --size 40x9x1540";
    let (status, report) = json(&format!("moe --arch gfx950 --type fp6 {flags} --verify"));
    assert_eq!(status, 0, "{report:#}");
}

#[test]
fn six_bit_elements_are_turned_round_as_they_are_read() {
    let folder = tempdir().unwrap();
    for flags in [
        "--layout NT --size 276x140x391",
        "--layout NN --size 132x37x1100",
        "--layout TT --tile 64x48x128 --waves 2 --direct-to-lds=false --size 37x52x404",
    ] {
        let line = format!("gemm --arch gfx950 --type bf6 {flags} --verify -o .");
        let (status, report) = json_in(folder.path(), &line);
        assert_eq!(status, 0, "{flags}: {report:#}");
        let assembly = std::fs::read_to_string(folder.path().join("kernel.s")).unwrap();
        assert!(assembly.contains("ds_read_b96_tr_b6"), "{flags}");
    }
}

#[test]
fn gfx1250_fetches_its_tiles_by_tensor_loads() {
    let folder = tempdir().unwrap();
    for (ty, least) in
        [("f16", 0.9), ("fp8", 0.8), ("fp4", 0.8), ("fp4 --layout NT", 0.8), ("fp4 --mx", 0.75)]
    {
        let (_, report) =
            json_in(folder.path(), &format!("gemm --arch gfx1250 --type {ty} --time -o ."));
        let busy = report["main_loop"]["mfma_busy"].as_f64().unwrap();
        assert!(busy >= least, "{ty}: {busy} busy");
        // Neighbouring workgroups share their tiles, so most of what they read is in the L2.
        let bytes = |kind: &str| report["launch"]["traffic"][kind].as_f64().unwrap();
        assert!(bytes("l2_misses") < bytes("read") / 2.0, "{ty}");
        let assembly = std::fs::read_to_string(folder.path().join("kernel.s")).unwrap();
        assert!(assembly.contains("tensor_load_to_lds") && !assembly.contains("async"), "{ty}");
    }
}

#[test]
fn tensor_loads_stop_at_every_edge() {
    let folder = tempdir().unwrap();
    for flags in [
        "--tile 64x64x32 --size 70x37x203",
        "--tile 96x48x32 --waves 2 --layout NT --size 101x53x203",
        "--tile 64x64x256 --type fp6 --size 70x37x1100",
        "--tile 64x64x128 --type fp4 --layout NT --size 70x38x403",
        "--tile 64x64x128 --type fp4 --mx --size 70x37x1248",
    ] {
        let (status, report) =
            json_in(folder.path(), &format!("gemm --arch gfx1250 {flags} --verify -o ."));
        assert_eq!(status, 0, "{flags}: {report:#}");
        let (_, report) = json_in(folder.path(), "fix kernel.s -o fixed.s");
        assert_eq!(report["findings"], serde_json::json!([]), "{flags}");
    }
}

#[test]
fn a_request_that_gives_its_stages_keeps_a_tile_that_has_room_for_them() {
    let (status, report) = json("gemm --arch gfx950 --stages 5");
    assert_eq!((status, &report["spec"]["tile"]), (0, &"128x128x64".into()), "{report}");
}

/// On RDNA3 that gives wrong results (LLVM's `mad-intra-fwd-bug`). Paged loads are its only use.
#[test]
fn no_wide_multiply_add_overwrites_its_sources() {
    let folder = tempdir().unwrap();
    assert_eq!(json_in(folder.path(), "decode --arch gfx1100 -o .").0, 0);
    let assembly = std::fs::read_to_string(folder.path().join("kernel.s")).unwrap();
    assert!(assembly.contains("v_mad_u64_u32"));
    let (_, report) = json_in(folder.path(), "check kernel.s");
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["severity"] == "hint"), "{report:#}");
}

#[test]
fn three_stages_fit_where_operands_are_transposed() {
    for flags in ["--arch gfx1201 --type fp8 --waves 4", "--arch gfx950 --type fp6"] {
        let (status, object) =
            json(&format!("gemm {flags} --layout NN --stages 3 --size 152x70x900 --verify"));
        assert_eq!(status, 0, "{flags}: {object}");
    }
}
