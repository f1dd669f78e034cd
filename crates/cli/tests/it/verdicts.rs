//! `--verify` and saved cases fail what is wrong, and ordinary requests pass.

use std::{fs, path::Path};

use wavesmith::{Capabilities, Processor};

use crate::{json, json_in};

/// Generates `request`, and verifies it with `flags` after each of the edits of its assembly.
fn verify_edited(
    request: &str,
    flags: &str,
    edits: impl Fn(&str) -> Vec<String>,
) -> Vec<(i32, serde_json::Value)> {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, command) = (scratch.path(), request.split(' ').next().unwrap());
    assert_eq!(json_in(folder, &format!("{request} -o .")).0, 0);
    let verify = |edited| {
        fs::write(folder.join("kernel.s"), edited).unwrap();
        let (status, object) =
            json_in(folder, &format!("{command} --load kernel.s --verify {flags}"));
        (status, object["verification"].clone())
    };
    edits(&fs::read_to_string(folder.join("kernel.s")).unwrap()).into_iter().map(verify).collect()
}

/// The text with `s_endpgm` before the first store after each label, one at a time.
fn ended_before_each_store(text: &str) -> Vec<String> {
    let (lines, mut is_first, mut edits) = (text.lines().collect::<Vec<_>>(), true, Vec::new());
    for (at, line) in lines.iter().enumerate() {
        is_first |= line.ends_with(':') || line.contains("s_cbranch");
        if (line.contains("buffer_store") || line.contains("global_store"))
            && std::mem::take(&mut is_first)
        {
            edits.push([&lines[..at], &["s_endpgm"], &lines[at..], &[""]].concat().join("\n"));
        }
    }
    edits
}

#[test]
fn with_no_problem_given_every_store_path_is_verified() {
    for (request, paths) in
        [("gemm --tile 64x64x32", 3), ("softmax --cols 64", 4), ("rmsnorm --cols 64", 4)]
    {
        let statuses: Vec<_> = verify_edited(request, "", ended_before_each_store)
            .iter()
            .map(|result| result.0)
            .collect();
        assert!(
            statuses.len() >= paths && statuses.iter().all(|&status| status == 1),
            "{request}: {statuses:?}"
        );
    }
}

#[test]
fn with_a_problem_given_the_lines_that_it_misses_are_named() {
    let results = verify_edited("gemm --tile 64x64x32", "--size 64x64x64", ended_before_each_store);
    let passed: Vec<_> = results.iter().filter(|result| result.0 == 0).collect();
    assert_eq!(passed.len(), results.len() - 1);
    for (_, verification) in passed {
        assert!(
            verification["unreached"][0]["place"].as_str().unwrap().contains("line"),
            "{verification}"
        );
    }
}

#[test]
fn verification_includes_check() {
    let stripped = |text: &str| {
        vec![
            text.lines()
                .filter(|line| !line.contains("s_wait_alu"))
                .flat_map(|line| [line, "\n"])
                .collect(),
        ]
    };
    let (status, verification) =
        &verify_edited("gemm --arch gfx1201 --tile 64x64x32", "--size 9x9x9", stripped)[0];
    assert!(*status == 1 && verification["errors"][0].is_string(), "{verification}");
}

/// Each element of a softmax is right to a few parts in a million, however small it is.
#[test]
fn a_saved_case_holds_each_element_to_its_own_tolerance() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    assert_eq!(json_in(folder, "softmax --type f32 --size 1x64 --save-case .").0, 0);
    assert_eq!(json_in(folder, "run .").0, 0);
    let floats = |path: &Path| -> Vec<f32> {
        fs::read(path).unwrap().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    };
    // This makes the least output 0.05% larger, which is far less than the greatest one's tolerance.
    let mut x = floats(&folder.join("x.bin"));
    *x.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap() += 0.0005;
    fs::write(folder.join("x.bin"), x.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>())
        .unwrap();
    assert_eq!(json_in(folder, "run .").0, 1);
}

#[test]
fn every_kernel_verifies_with_default_flags_on_every_target_and_type() {
    std::thread::scope(|scope| {
        for &processor in Processor::REPRESENTATIVES {
            scope.spawn(move || {
                let Capabilities { gemm_types, attention_types, norm_types, .. } =
                    Capabilities::of(processor);
                let kernels = [
                    ("gemm", &gemm_types),
                    ("attention", &attention_types),
                    ("softmax", &norm_types),
                    ("rmsnorm", &norm_types),
                ];
                assert!(attention_types.len() == 2 && norm_types.len() == 3, "{processor}");
                for (kernel, types) in kernels {
                    for ty in types {
                        let (status, object) =
                            json(&format!("{kernel} --arch {processor} --type {ty} --verify"));
                        assert_eq!(status, 0, "{kernel} {processor} {ty}: {object}");
                    }
                }
            });
        }
    });
}

#[test]
fn a_tile_that_is_left_open_shrinks_until_it_fits() {
    for line in [
        "rmsnorm --arch gfx908 --type bf16 --cols 32768 --rows 2",
        "attention --arch gfx1200 --causal --seq 70",
    ] {
        let (status, object) = json(&format!("{line} --verify"));
        assert_eq!(status, 0, "{line}: {object}");
    }
}

/// One workgroup is enough to show that the weights are not refused for their size.
#[test]
fn a_decode_shape_is_within_the_limits() {
    let (status, object) = json("gemm --type bf16 --size 8192x16x8192 --verify --workgroup 63x0x0");
    assert_eq!(status, 0, "{object}");
}

#[test]
fn an_empty_row_gets_the_least_scale() {
    for flags in ["--cols 64", "--cols 40000 --residual"] {
        let (status, all) = json(&format!("rmsnorm --type-y i8 --size 2x0 {flags} --verify"));
        assert_eq!(status, 0, "{all}");
    }
}

#[test]
fn one_share_of_a_split_is_too_little_to_verify_and_no_fault() {
    let line = "gemm --tile 32x32x32 --size 32x32x256 --split-k 2 --verify --workgroup 0x0x0";
    let (status, object) = json(line);
    assert!(status == 2 && object["error"].as_str().unwrap().contains("name all"), "{object}");
    assert_eq!(json(&format!("{line} --workgroup 1x0x0")).0, 0);
}
