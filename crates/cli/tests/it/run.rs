//! `wavesmith run`.

use std::{fs, path::Path};

use crate::json_in;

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
