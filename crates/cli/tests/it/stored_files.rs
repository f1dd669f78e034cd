//! Files that a release wrote or documented must open in every later one. The fixtures under
//! `data/version-N` are therefore never edited; a new format version gets a new folder.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::json_in;

fn version_1() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/version-1"))
}

/// Whether `now` keeps all that `then` says. A choice that was left open may have been made.
fn keeps(now: &Value, then: &Value) -> bool {
    match then {
        Value::Object(table) => table.iter().all(|(key, then)| keeps(&now[key], then)),
        _ => then.is_null() || now == then,
    }
}

#[test]
fn each_kind_of_kernel_json_still_gives_its_kernel() {
    for kind in ["gemm", "attention", "softmax", "rmsnorm"] {
        let stored = fs::read(version_1().join(format!("{kind}.json"))).unwrap();
        let stored: Value = serde_json::from_slice(&stored).unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("then.json"), stored.to_string()).unwrap();
        let (status, answer) = json_in(folder.path(), &format!("{kind} --config then.json -o ."));
        assert_eq!(status, 0, "{answer}");
        let now = fs::read(folder.path().join("kernel.json")).unwrap();
        let now: Value = serde_json::from_slice(&now).unwrap();
        assert!(keeps(&now["spec"], &stored["spec"]), "{kind}: {}", now["spec"]);

        // A host reads the same keys, and passes the same parameters by name.
        assert!(stored.as_object().unwrap().keys().all(|key| !now[key].is_null()), "{kind}");
        let [now, then] = [&now, &stored].map(|file| {
            serde_json::from_value::<wavesmith::isa::LaunchRule>(file["launch"].clone()).unwrap()
        });
        for old in then.parameters {
            let is_kept =
                now.parameters.iter().any(|new| (&new.name, new.ty) == (&old.name, old.ty));
            assert!(is_kept, "{kind}: {}", old.name);
        }
    }
}

#[test]
fn a_spec_file_still_means_what_it_says() {
    let (_, answer) = json_in(version_1(), "gemm --config spec.toml");
    let meant = json!({
        "arch": "gfx950", "name": "stored", "layout": "NT", "scales": "mx", "split": "split-k:2",
        "type_a": "fp8", "type_b": "fp4", "type_c": "f32", "type_d": "bf16",
        "tile": "64x64x128", "wave_grid": "2x2", "instruction": "16x16x128", "stages": 2,
        "direct_to_lds": false, "group_size": 8, "chiplets": 1,
        "options": { "scheduler": "random", "seed": 7 },
    });
    assert!(keeps(&answer["spec"], &meant), "{answer}");
    assert!(answer["spec"]["epilogue"].to_string().contains("relu"), "{answer}");
}

#[test]
fn a_case_still_passes() {
    let (status, answer) = json_in(version_1(), "run case");
    assert_eq!((status, &answer["outputs"][0]["elements"]), (0, &3.into()), "{answer}");
}
