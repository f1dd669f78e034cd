//! Case folders: kernels from another compiler, and `launch.json` as people write it.

use std::{fs, path::Path};

use wavesim::{Case, CaseArg, CaseError, Comparison};

use crate::source;

fn foreign(name: &str) -> Case {
    Case::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name)).unwrap()
}

/// The number of findings, and the comparisons.
fn outcome(case: &Case) -> Result<(usize, Vec<Comparison>), CaseError> {
    let mut prepared = case.prepare()?;
    let (launch, memory) = prepared.launch();
    Ok((launch.run(memory)?.findings.len(), prepared.compare()))
}

#[test]
fn kernels_from_triton_give_the_results_of_numpy() {
    for name in ["gfx942-gemm-f16-tn-16-ragged", "gfx942-softmax-f32", "gfx1201-softmax-f32"] {
        let (findings, outputs) = outcome(&foreign(name)).unwrap();
        assert_eq!((findings, outputs[0].wrong), (0, 0), "{name}");
    }
}

#[test]
fn one_altered_instruction_gives_a_wrong_result() {
    let mut case = foreign("gfx942-softmax-f32");
    case.source = case.source.replacen("v_sub_f32", "v_add_f32", 1);
    assert_ne!(outcome(&case).unwrap().1[0].wrong, 0);
}

/// Loads a case whose kernel copies the 24 bytes after its first argument to that buffer.
fn with_launch(launch: &str, expected: &[u8]) -> Result<Case, CaseError> {
    let folder = tempfile::tempdir().unwrap();
    let body = "global_load_dword v2, v1, s[0:1] offset:8 | s_waitcnt vmcnt(0) | global_store_dword v1, v2, s[4:5]";
    fs::write(folder.path().join("kernel.s"), source("gfx942", body)).unwrap();
    fs::write(folder.path().join("launch.json"), launch).unwrap();
    fs::write(folder.path().join("want.bin"), expected).unwrap();
    Case::load(folder.path())
}

fn launch(args: &str) -> String {
    format!(
        r#"{{"target": "gfx942", "kernel": "k", "grid": [1, 1, 1], "workgroup": [6, 1, 1], "args": [{args}]}}"#
    )
}

const OUTPUT: &str = r#"{"output": "want.bin", "dtype": "i8"}"#;

#[test]
fn structs_are_laid_out_as_in_c_and_survive_saving() {
    let members = r#"{"struct": [{"i8": 255}, {"f16": 1.0}, {"i64": -2}, {"i32": 7}]}"#;
    let want = [[0xFF, 0, 0, 0x3C, 0, 0, 0, 0], (-2i64).to_le_bytes(), 7u64.to_le_bytes()];
    let text = format!("\u{feff}{}\r\n", launch(&format!("{OUTPUT},\r\n{members}")));
    let case = with_launch(&text, want.as_flattened()).unwrap();
    assert_eq!(outcome(&case).unwrap().1[0].wrong, 0);
    let saved = String::from_utf8(case.to_files().remove(0).1).unwrap();
    assert!(saved.contains(r#""version": 1"#));
    assert_eq!(with_launch(&saved, want.as_flattened()).unwrap().args, case.args);
}

#[test]
fn sizes_that_are_left_out_are_one() {
    let case = with_launch(&launch("").replace("[1, 1, 1]", "[4, 2]"), &[]).unwrap();
    assert_eq!(case.grid, [4, 2, 1]);
}

#[test]
fn tolerances_apply_to_each_element() {
    let wrong = |rtol, want: f32| {
        let args =
            format!(r#"{{"output": "want.bin", "dtype": "f32", "rtol": {rtol}}}, {{"f32": 101}}"#);
        let want = [want, 0.0, 0.0, 0.0, 0.0, 0.0].map(f32::to_le_bytes);
        outcome(&with_launch(&launch(&args), want.as_flattened()).unwrap()).unwrap().1[0].wrong
    };
    assert_eq!(
        [wrong(0.011, 100.0), wrong(0.009, 100.0), wrong(1.0, f32::INFINITY), wrong(1.0, f32::NAN)],
        [0, 1, 1, 1]
    );
}

#[test]
fn mistakes_are_named() {
    let complaint = |text: &str| {
        with_launch(text, &[0; 6]).and_then(|case| outcome(&case)).unwrap_err().to_string()
    };
    for (text, cause) in [
        (launch(r#"{"i32": 5000000000}"#), "does not fit in 32 bits"),
        (launch(r#"{"i32": 1, "f32": 1}"#), "do not go together"),
        (launch(r#"{"int": 1}"#), "unknown field `int`"),
        (format!("// note\n{}", launch("")), "without comments"),
        (launch("5"), "an argument such as"),
        (launch(r#"{"output": "want.bin"}"#), "needs a `dtype`"),
        (launch(r#"{"output": "want.bin", "dtype": "f32"}"#), "no whole number of f32"),
        (launch(r#"{"buffer": "absent.bin"}"#), "absent.bin"),
        (launch(r#"{"same_as": 0}"#), "no buffer"),
        (launch("").replace("[1, 1, 1]", "[1, 1, 1, 1]"), "give one to three sizes"),
        (launch("").replace(r#""k""#, r#""j""#), "no kernel `j`; it has: k"),
        (launch("").replacen('{', r#"{"version": 9, "later": 1,"#, 1), "version 9"),
    ] {
        assert!(complaint(&text).contains(cause), "{text}: {}", complaint(&text));
    }
    let mut case = foreign("gfx942-softmax-f32");
    case.args[0] = CaseArg::I32(0);
    assert!(outcome(&case).unwrap_err().to_string().contains("argument 0: it has 4 bytes"));
    case.args.pop();
    assert!(outcome(&case).unwrap_err().to_string().contains("entries, but the kernel takes"));
}
