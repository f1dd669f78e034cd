//! What the generating commands write, and what they refuse.

use std::fs;

use crate::{json, json_in, wavesmith_in};

#[test]
fn a_kernel_with_one_instruction_altered_fails_verification() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(json_in(folder.path(), "gemm --tile 64x64x32 -o out").0, 0);
    let assembly = fs::read_to_string(folder.path().join("out/kernel.s")).unwrap();
    let verify = |text: &str| {
        fs::write(folder.path().join("out/edited.s"), text).unwrap();
        json_in(folder.path(), "gemm --load out/edited.s --verify")
    };
    assert_eq!(verify(&assembly).0, 0);

    let product = assembly.lines().find(|line| line.contains("v_mfma_f32")).unwrap();
    let (status, object) =
        verify(&assembly.replacen(product, &product.replace("_f16", "_bf16"), 1));
    assert_eq!(status, 1);
    let example = object["verification"]["runs"][0]["examples"][0].as_str().unwrap();
    assert!(example.starts_with("d[row ") && example.contains("want"), "{example}");

    let (status, object) = verify(&assembly.replace("s_barrier", "s_nop 0"));
    assert_eq!(status, 1);
    assert!(object["verification"]["runs"][0]["findings"][0].is_object(), "{object}");

    let (status, object) = verify(&assembly.replace("s_barrier", "v_add_f32 v1, s0, s1"));
    assert!(status == 2 && object["error"].to_string().contains("cannot encode"), "{object}");
}

#[test]
fn a_saved_case_runs_and_holds_dense_matrices() {
    let folder = tempfile::tempdir().unwrap();
    for (name, line) in [
        ("gemm", "gemm --tile 64x64x32 --size 5x7x9 --beta 1"),
        (
            "split",
            "gemm --tile 64x64x32 --size 70x7x99 --beta 1 --in-place --split-k 2 --epilogue gelu(acc+beta*c+bias)",
        ),
        ("attention", "attention --head-dim 64 --seq 33"),
        ("softmax", "softmax --cols 100"),
    ] {
        assert_eq!(json_in(folder.path(), &format!("{line} --save-case {name}")).0, 0, "{line}");
        assert_eq!(json_in(folder.path(), &format!("run {name}")).0, 0, "{line}");
    }
    let length = |name| fs::metadata(folder.path().join(format!("gemm/{name}.bin"))).unwrap().len();
    assert_eq!(
        ["a", "b", "c", "d"].map(length),
        [5 * 9, 7 * 9, 5 * 7, 5 * 7].map(|elements| 2 * elements)
    );
}

#[test]
fn a_refused_request_leaves_old_files_as_they_were() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kernel.s"), "old").unwrap();
    for refused in ["--size 9x9x9 --lda 3 --verify", "--save-case kernel.s/case"] {
        assert_eq!(json_in(folder.path(), &format!("gemm --tile 64x64x32 -o . {refused}")).0, 2);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert_eq!(fs::read(folder.path().join("kernel.s")).unwrap(), b"old");
    }
}

#[test]
fn requests_past_a_limit_are_refused() {
    for (line, cause) in [
        ("gemm --tile 4096x64x32", "1 to 1024"),
        ("gemm --tile 0x64x32", "1 to 1024"),
        ("gemm --waves 9", "1 to 8"),
        ("gemm --split-k 0", "1 to 1024"),
        ("gemm --size 65536x65536x65536 --verify", "multiply-adds"),
        ("gemm --size 2000000000x2000000000x0 --verify", "limit"),
        ("gemm --size 3000000000x1x1 --verify", "2147483647"),
        ("gemm --size 60000x60000x1 --save-case unwritten", "limit"),
        ("gemm --alpha nan --verify", "finite"),
        ("gemm --type i8 --alpha 0.5 --verify", "whole number"),
        ("gemm --epilogue relu(acc) --beta 1", "does not use `beta`"),
        ("attention --head-dim 64 --heads 3 --kv-heads 2 --verify", "evenly"),
        ("attention --head-dim 64 --seq 1000000 --verify", "multiply-adds"),
        ("softmax --type i8", "f32, f16 or bf16"),
    ] {
        let (status, object) = json(line);
        assert!(
            status == 2 && object["error"].as_str().unwrap().contains(cause),
            "{line}: {object}"
        );
    }
}

#[test]
fn names_and_epilogues_cannot_add_assembly() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["k\ns_endpgm", "k: .byte 0", "<script>", "k\"", "9k", ""] {
        assert_eq!(
            wavesmith_in(folder.path(), &["gemm", "--name", name]).status.code(),
            Some(2),
            "{name}"
        );
    }
    assert!(
        wavesmith_in(
            folder.path(),
            &["gemm", "--tile=64x64x32", "--epilogue", "acc +\ns_trap_row", "--asm=k.s"]
        )
        .status
        .success()
    );
    assert!(!fs::read_to_string(folder.path().join("k.s")).unwrap().contains("\ns_trap"));
}

#[test]
fn the_report_is_self_contained_and_keeps_comments_as_text() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        json_in(
            folder.path(),
            "gemm --tile 64x64x32 --size 64x64x512 --save-case <i> --report ours.html"
        )
        .0,
        0
    );
    let path = folder.path().join("<i>/kernel.s");
    let hostile = fs::read_to_string(&path)
        .unwrap()
        .replace("s_endpgm", "s_endpgm ; <script>alert(1)</script>");
    fs::write(path, hostile).unwrap();
    assert_eq!(json_in(folder.path(), "run <i> --report run.html").0, 0);
    for name in ["ours.html", "run.html"] {
        let page = fs::read_to_string(folder.path().join(name)).unwrap();
        for part in ["occupancy", "matrix, wave 0", "VGPRs: at most", "<details open>", "v_mfma"] {
            assert!(page.contains(part), "{name} lacks {part}");
        }
        assert_eq!(page.contains("<th>Line"), name == "run.html");
        assert!(!page.contains("<script") && !page.contains("<i>") && !page.contains("src="));
    }
}

#[test]
fn the_graph_is_text_or_graphviz() {
    let folder = tempfile::tempdir().unwrap();
    for (name, start) in [("g.txt", "kernel softmax("), ("g.DOT", "digraph"), ("g.gv", "digraph")] {
        assert_eq!(json_in(folder.path(), &format!("softmax --cols 8 --graph {name}")).0, 0);
        assert!(fs::read_to_string(folder.path().join(name)).unwrap().starts_with(start), "{name}");
    }
}

#[test]
fn a_stage_is_printed_on_request() {
    for (stage, mark) in [("graph", "grid ["), ("layouts", "lanes ["), ("program", "s_endpgm")] {
        let (status, object) = json(&format!("softmax --cols 8 --emit {stage}"));
        assert!(status == 0 && object["listing"].as_str().unwrap().contains(mark), "{object:#}");
    }
}

#[test]
fn norms_and_attention_verify_at_ragged_sizes() {
    for line in [
        "softmax --arch gfx1201 --type f32 --cols 256 --size 5x777",
        "rmsnorm --arch gfx908 --type bf16 --cols 1001",
        "attention --arch gfx950 --head-dim 64 --causal --heads 4 --kv-heads 2 --seq 70 --seq-k 45",
    ] {
        let (status, object) = json(&format!("{line} --verify"));
        assert_eq!(status, 0, "{line}: {object:#}");
        assert!(object["generate_ms"].is_f64());
    }
}
