//! `wavesmith run`.

use std::{fs, path::Path};

use serde_json::json;

use crate::{json_in, wavesmith_in};

/// Stores the second member of a struct, plus the thread's index.
const KERNEL: &str = r#".amdgcn_target "amdgcn-amd-amdhsa--gfx942"
fill:
  s_load_dwordx4 s[4:7], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
  v_add_u32 v0, s7, v0
  global_store_dword v1, v0, s[4:5]
  s_endpgm
.amdhsa_kernel fill
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_kernarg_size 20
  .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_sgpr 8
  .amdhsa_accum_offset 4
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: fill
    .symbol: fill.kd
    .max_flat_workgroup_size: 2
    .args:
      - {.offset: 0, .size: 8, .value_kind: global_buffer}
      - {.offset: 8, .size: 12, .value_kind: by_value}
.end_amdgpu_metadata
"#;

fn edit(path: &Path, from: &str, to: &str) {
    let text = fs::read_to_string(path).unwrap();
    assert!(text.contains(from), "{text}");
    fs::write(path, text.replace(from, to)).unwrap();
}

#[test]
fn a_drafted_case_runs_saves_compares_and_reports() {
    let folder = tempfile::tempdir().unwrap();
    let (root, case) = (folder.path(), folder.path().join("fill-case"));
    let launch = case.join("launch.json");
    fs::write(root.join("fill.s"), KERNEL).unwrap();
    assert_eq!(json_in(root, "run fill.s").0, 2);
    assert_eq!(json_in(root, "run --init fill.s").0, 0);

    edit(&launch, "1048576", "8");
    edit(&launch, r#""i32": 0"#, r#""i32": 5"#);
    assert_eq!(json_in(root, "run --init fill.s").0, 2, "the edited draft must not be replaced");
    assert_eq!(json_in(root, "run fill-case --save fill-case").0, 2);
    assert_eq!(json_in(root, "run fill-case --save out").0, 0);
    assert_eq!(fs::read(root.join("out/arg0.bin")).unwrap(), [5, 0, 0, 0, 6, 0, 0, 0]);

    fs::write(case.join("want.bin"), [5, 0, 0, 0, 7, 0, 0, 0]).unwrap();
    edit(&launch, r#""zeros": 8"#, r#""output": "want.bin", "dtype": "i32""#);
    let (status, answer) = json_in(root, "run fill-case");
    assert_eq!((status, &answer["outputs"][0]["first"][0]["element"]), (1, &1.into()));

    edit(&case.join("kernel.s"), "s_waitcnt lgkmcnt(0)", "");
    let (status, answer) = json_in(root, "run fill-case --workgroup 0");
    let finding = &answer["findings"][0];
    assert_eq!((status, finding["kind"].as_str()), (1, Some("pending_register")));
    assert_eq!((&finding["at"]["line"], &finding["other"]["line"]), (&6.into(), &3.into()));
}

#[test]
fn findings_are_grouped_by_rule_and_can_be_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    fs::create_dir(root.join("lib")).unwrap();
    fs::write(root.join("lib/early.inc"), "ds_read_b32 v2, v1\nv_mov_b32 v3, v2").unwrap();
    let faults = ".rept TIMES\n.include \"early.inc\"\n.endr\ns_endpgm";
    fs::write(root.join("fill.s"), KERNEL).unwrap();
    assert_eq!(json_in(root, "run --init fill.s case --defsym TIMES=60").0, 0);
    edit(&root.join("case/kernel.s"), "s_endpgm", faults);

    let (status, answer) = json_in(root, "run case -I lib");
    let rule =
        |rule, severity, count| json!({ "rule": rule, "severity": severity, "count": count });
    let both = [rule("pending-register", "error", 60), rule("read-beyond-lds", "warning", 60)];
    assert_eq!((status, &answer["rules"]), (1, &json!(both)));
    let text = String::from_utf8(wavesmith_in(root, &["run", "case", "-Ilib"]).stdout).unwrap();
    assert!(text.contains("60 places") && text.lines().count() < 24, "{text}");

    let (status, answer) =
        json_in(root, "run case -I lib --defsym TIMES=2 --allow PENDING_REGISTER");
    assert_eq!((status, &answer["rules"]), (0, &json!([rule("read-beyond-lds", "warning", 2)])));
    assert_eq!(json_in(root, "run case -I lib --allow nothing").0, 2);
    edit(&root.join("case/kernel.s"), "s_endpgm", "s_trap 2");
    assert_eq!(
        json_in(root, "run case -I lib --allow trap,pending-register").0,
        1,
        "the run did not end"
    );
}

/// The kernel calls a function, which gives one more than an entry of a table.
#[test]
fn a_case_drafted_from_a_bundle_has_the_functions_and_tables() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    fs::write(root.join("k.hipfb"), include_bytes!("../../../code-object/tests/data/table.hipfb"))
        .unwrap();
    for arch in ["gfx942", "gfx1201", "gfx1250"] {
        assert_eq!(json_in(root, &format!("run --init k.hipfb {arch} --arch {arch}")).0, 0);
        let (status, answer) = json_in(root, &format!("run {arch} --save out"));
        assert_eq!(status, 0, "{answer}");
        let want = [21, 301, 4001, 50001].map(u32::to_le_bytes).concat();
        assert_eq!(fs::read(root.join("out/arg0.bin")).unwrap()[..16], want);
    }
}
