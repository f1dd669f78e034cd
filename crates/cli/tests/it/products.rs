//! A product's name reaches the generator and the timing model by every route. AMD's specifications
//! give the MI300A 228 compute units on 6 chiplets, and the MI300X 304 on 8.

use std::fs;

use serde_json::{Value, json};

use crate::json_in;

#[test]
fn a_product_survives_flags_and_files_and_stays_out_of_target_ids() {
    let folder = tempfile::tempdir().unwrap();
    let read = |path: &str| fs::read_to_string(folder.path().join(path)).unwrap();
    fs::write(folder.path().join("spec.toml"), "arch = 'AMD Instinct MI300A'").unwrap();
    for source in ["--arch MI300A -o out", "--config spec.toml", "--config out/kernel.json"] {
        let line = format!("gemm --tile 32x32x32 --stream-k {source}");
        let spec = &json_in(folder.path(), &line).1["spec"];
        let chosen = json!([spec["arch"], spec["split"], spec["chiplets"]]);
        assert_eq!(chosen, json!(["MI300A", "stream-k:228", 6]), "{source}");
    }
    let manifest: Value = serde_json::from_str(&read("out/kernel.json")).unwrap();
    assert_eq!(manifest["target"], "gfx942");
    assert!(!read("out/kernel.s").contains("MI300A"));
    let reloaded = "gemm --load out/kernel.s --size 9x9x70 --verify";
    assert_eq!(json_in(folder.path(), reloaded).0, 0);

    let tune = "tune --config spec.toml --tile 32x32x32 --waves 4 --stages 2 --size 9x9x9";
    let tuned = json_in(folder.path(), tune).1;
    assert_eq!(json!([tuned["gpu"], tuned["best"]["spec"]["arch"]]), json!(["MI300A", "MI300A"]));
}

#[test]
fn timing_spreads_the_grid_over_the_products_compute_units() {
    let folder = tempfile::tempdir().unwrap();
    let resident = |line: &str| json_in(folder.path(), line).1["workgroups"].clone();
    let rows = "softmax --cols 4096 --size 300x8 --time";
    assert_eq!(resident(rows), 1);
    assert_eq!(resident(&format!("{rows} --arch MI300A --save-case case")), 2);
    assert_eq!(resident("run case --time-only"), 2);
    assert_eq!(resident("run case --time-only --arch MI300X"), 1);
    assert_eq!(json_in(folder.path(), "run case --time-only --arch MI355X").0, 2);
}

#[test]
#[cfg(target_os = "linux")]
fn a_device_is_the_product_that_it_names() {
    let folder = tempfile::tempdir().unwrap();
    let line = format!("softmax --cols 64 --json --device {}", stand_in_hip::NAMED_DEVICE);
    let output = crate::command_with_hip(folder.path()).args(line.split(' ')).output().unwrap();
    assert_eq!(crate::status_and_object(&output).1["spec"]["arch"], "MI350X");
}
