//! Quantised, skinny and expert GEMMs.

use serde_json::Value;
use wavesmith::Processor;

use crate::{json, json_in};

const WEIGHTS: [&str; 6] = [
    "--type-a int4 --type-b f16 --scales group:32 --zero-points",
    "--type-a int4 --type-b bf16 --scales group:128 --preshuffled",
    "--type-a i8 --type-b bf16 --scales group:64 --zero-points --gated",
    "--type-a fp8 --type-b f16 --scales block128",
    "--type-a fp4 --type-b bf16 --mx --gated --preshuffled",
    "--type i8 --type-d bf16 --scales row-col",
];

#[track_caller]
fn passes(line: &str) -> Value {
    let (status, object) = json(line);
    assert_eq!(status, 0, "wavesmith {line}\n{}{:#}", object["error"], object["verification"]);
    object
}

#[test]
fn every_kind_of_weights_is_right_on_every_target() {
    for processor in Processor::REPRESENTATIVES {
        for weights in WEIGHTS {
            passes(&format!(
                "gemm --arch {processor} {weights} --tile 64x16x64 --size 70x19x224 --verify"
            ));
        }
    }
}

#[test]
fn experts_take_every_kind_of_weights_and_any_routing() {
    let routings = ["random", "one-expert", "stray", "even"];
    let ends = ["", "--combine=false", "--gather=false"];
    for (index, processor) in Processor::REPRESENTATIVES.iter().enumerate() {
        let (weights, routing, ends) =
            (WEIGHTS[index % 6], routings[index % 4], ends[index / 2 % 3]);
        passes(&format!(
            "moe --arch {processor} {weights} {ends} --tile 64x16x64 --size 70x21x96 --experts 4 --routing {routing} --verify"
        ));
    }
}

#[test]
fn threads_beyond_a_gathered_tile_use_no_index() {
    passes(
        "moe --arch gfx1152 --tile 64x32x128 --size 53x5x125 --experts 9 --top-k 3 --routing stray --verify",
    );
}

#[test]
fn a_gate_may_have_rows_that_share_bytes() {
    passes(
        "gemm --type-a int4 --type-b f16 --layout NN --gated --tile 64x32x64 --size 34x9x70 --verify",
    );
}

#[test]
fn what_a_format_cannot_have_is_refused_with_the_cause() {
    let int4 = "gemm --type-a int4 --type-b f16";
    for (line, cause) in [
        (format!("{int4} --scales group:24"), "a group must be a multiple of 16"),
        (format!("{int4} --scales group:128 --tile 64x16x96"), "not whole blocks of 128"),
        (format!("{int4} --zero-points"), "each zero point goes with a scale"),
        (format!("{int4} --mx"), "use group:32"),
        (format!("{int4} --size 8x8x9 --verify"), "multiple of 2"),
        (format!("{int4} --preshuffled --layout NN"), "must be TN or TT"),
        ("gemm --type f16 --scales block128".into(), "at most 8 bits"),
        ("gemm --type fp8 --scales group:32".into(), "set type-a and type-b"),
        ("gemm --epilogue gate*up".into(), "gated"),
        ("moe --split-k 2".into(), "experts do not split K"),
        ("moe --experts 2 --top-k 3 --verify".into(), "top-k"),
    ] {
        let (status, object) = json(&line);
        assert!(status == 2 && object["error"].to_string().contains(cause), "{line}: {object}");
    }
}

#[test]
fn a_size_without_a_tiling_gets_one_that_suits_it() {
    let tokens = |line: &str| {
        let spec = &passes(line)["spec"];
        (
            spec["tile"].as_str().unwrap().split('x').nth(1).unwrap().to_owned(),
            spec["split"] == "none" || spec["split"] == "split-k:1",
        )
    };
    assert_eq!(tokens("gemm --type bf16 --size 64x3x16384"), ("16".into(), false));
    assert_eq!(tokens("gemm --type bf16 --size 64x3x16384 --split-k 1"), ("16".into(), true));
    assert_eq!(tokens("gemm --type-a i8 --type-b f16 --size 64x3x16384"), ("16".into(), false));
    assert_eq!(tokens("gemm --type bf16 --size 1024x3x1024 --waves 4"), ("128".into(), true));
    assert_eq!(tokens("gemm --type bf16 --size 64x3x64"), ("128".into(), true));
}

#[test]
fn a_gate_and_its_up_projection_share_their_reads_of_the_tokens() {
    let line = "--arch gfx950 --type fp8 --scales block128 --tile 256x256x128 --waves 8";
    let [plain, gated] =
        ["", "--gated"].map(|flag| passes(&format!("gemm {line} {flag}"))["resources"].clone());
    for kind in ["lds_reads", "matrix"] {
        assert_eq!(plain["main_loop"][kind], gated["main_loop"][kind], "{kind}");
    }
    passes(&format!("moe {line} --gated --size 140x70x300 --verify"));
}

#[test]
fn a_popular_expert_is_shared_out_among_the_workgroups() {
    let microseconds = |routing: &str| {
        let line = "moe --tile 64x64x64 --size 256x2048x4096 --experts 32 --top-k 1 --time";
        passes(&format!("{line} --routing {routing}"))["microseconds"].as_f64().unwrap()
    };
    // Left to its own 4 workgroups, it would take 32 times as long.
    assert!((0.8..2.0).contains(&(microseconds("one-expert") / microseconds("even"))));
}

#[test]
fn experts_that_are_tuned_for_a_random_routing_are_timed_on_it() {
    let flags = "--tile 32x16x64 --waves 2 --size 32x40x256 --experts 6 --top-k 2 --routing random";
    let best = &passes(&format!("tune moe {flags}"))["best"];
    let timed = passes(&format!("moe {flags} --stages {} --time", best["spec"]["stages"]));
    assert_eq!(best["microseconds"], timed["microseconds"]);
}

#[test]
fn the_time_of_experts_counts_the_adding_up_of_every_token() {
    let line = "moe --type bf16 --tile 128x64x64 --size 4096x1024x64 --experts 4 --top-k 4 --time";
    let written = passes(line)["launch"]["traffic"]["written"].as_f64().unwrap();
    // Four results of each token wait in the workspace, and their sum goes to D.
    let in_tokens = written / (4096.0 * 1024.0 * 2.0);
    assert!((4.9..5.3).contains(&in_tokens), "{in_tokens}");
}

#[test]
fn a_library_of_experts_serves_other_numbers_of_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = "--type bf16 --gated --experts 4 --top-k 2 --tile 64x16x64 --waves 2 --stages 3";
    std::fs::write(folder.path().join("sizes.txt"), "64x4x128\n6.4e+01 64 1.28e+02").unwrap();
    let run = |line: &str| json_in(folder.path(), line);
    let (status, object) = run(&format!("tune moe {kernel} --problems sizes.txt -o library"));
    assert_eq!(status, 0, "{object}");
    let (status, object) = run("select library --size 100x9x128");
    assert!(status == 0 && object.to_string().contains("moe_64x16x64"), "{object}");
}

#[test]
fn the_kernel_json_of_experts_regenerates_them() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: &str| assert_eq!(json_in(folder.path(), line).0, 0, "{line}");
    run(&format!("moe {} --tile 64x16x64 -o first", WEIGHTS[2]));
    run("moe --config first/kernel.json -o second");
    let code = |name: &str| std::fs::read(folder.path().join(name).join("kernel.hsaco")).unwrap();
    assert_eq!(code("first"), code("second"));
}
