//! `wavesmith select`.

use std::{fs, path::Path};

use serde_json::{Value, json};
use wavesmith::{ArgValues, GemmProblem, Library, Simulator};

use crate::json_in;

/// The first release wrote it, for 2048x2048x64 and 32x32x65536. Its assembly is left out.
const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/version-1/library");

/// Many short tiles want no split, and one deep tile wants one.
fn assert_chooses_well(library: &Path) {
    let select = |size: &str| json_in(library, &format!("select . --size {size}")).1;
    let (wide, deep, listed) =
        (select("3000x1000x100"), select("40x7x50000"), select("32x32x65536"));
    assert_eq!(json!([wide["spec"]["split"], wide["tuned"]]), json!(["none", false]));
    assert_ne!(deep["spec"]["split"], "none");
    assert_eq!(json!([listed["kernel"], listed["tuned"]]), json!([deep["kernel"], true]));
    assert_eq!(json!([deep["gpu"], deep["spec"]["arch"]]), json!(["MI300A", "MI300A"]));
    assert!(library.join(deep["folder"].as_str().unwrap()).join("kernel.hsaco").is_file());
}

#[test]
fn a_library_serves_sizes_that_it_was_not_tuned_for() {
    let folder = tempfile::tempdir().unwrap();
    let tune = "tune --arch MI300A --tile 32x32x64 --waves 4 --stages 2 -o .";
    assert_eq!(
        json_in(folder.path(), &format!("{tune} --size 2048x2048x64 --size 32x32x65536")).0,
        0
    );
    assert_chooses_well(folder.path());
}

#[test]
fn a_released_library_chooses_and_launches_its_own_code() {
    assert_chooses_well(Path::new(RELEASED));
    let library = Library::open(RELEASED).unwrap();
    let kernel = library.select(&GemmProblem::new(1, 1, 2)).unwrap().kernel;
    let stored = Path::new(RELEASED).join(&kernel.description().name).join("kernel.hsaco");
    assert_eq!(kernel.code_object(), fs::read(stored).unwrap());
    // In f16, 1·3 + 2·4 = 11.
    let mut gpu = Simulator::new();
    let [a, b] = [[0x3C00u16, 0x4000], [0x4200, 0x4400]]
        .map(|halves| gpu.upload(halves.map(u16::to_le_bytes).as_flattened()).unwrap());
    let (d, sizes) =
        (gpu.allocate(2).unwrap(), ArgValues::new().with("m", 1).with("n", 1).with("k", 2));
    gpu.launch(kernel, &sizes.with_pointer("a", a).with_pointer("b", b).with_pointer("d", d))
        .unwrap();
    assert_eq!(gpu.download(d, 2).unwrap(), 0x4980u16.to_le_bytes());
}

#[test]
fn a_bad_library_or_problem_names_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |size: &str, words: &str| {
        let (status, answer) = json_in(folder.path(), &format!("select . --size {size}"));
        assert!(status == 2 && answer["error"].to_string().contains(words), "{words}: {answer}");
    };
    refusal("8x8x8", "cannot read");
    let tune = "tune --arch gfx950 --type fp4 --mx --tile 32x32x128 --waves 4 --stages 2 -o .";
    assert_eq!(json_in(folder.path(), &format!("{tune} --size 32x32x128 --size 64x32x128")).0, 0);
    refusal("8x8x100", "K to be a multiple of 32");
    refusal("0x8x32", "from 1 to");
    refusal("2000000000x2000000000x32", "too many tiles");

    let path = folder.path().join("library.json");
    let index: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for (changes, words) in [
        (json!({ "kernels": [], "problems": [] }), "has no kernels"),
        (json!({ "kernels": [] }), "not among"),
        (json!({ "kernels": ["../elsewhere"] }), "no kernel's name"),
        (json!({ "version": 2 }), "newer wavesmith"),
        (json!({ "gpu": "MI300X" }), "does not run on the MI300X"),
        (json!({ "problems": 3 }), "damaged"),
    ] {
        let mut changed = index.clone();
        changed.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        fs::write(&path, changed.to_string()).unwrap();
        refusal("8x8x32", words);
    }
    fs::write(&path, "").unwrap();
    refusal("8x8x32", "damaged");
    fs::write(&path, index.to_string()).unwrap();
    let code = folder.path().join(index["kernels"][0].as_str().unwrap()).join("kernel.hsaco");
    fs::write(&code, &fs::read(&code).unwrap()[..2000]).unwrap();
    refusal("8x8x32", "kernel.hsaco");
}

#[test]
fn a_kernel_whose_sums_would_wrap_is_not_chosen() {
    let folder = tempfile::tempdir().unwrap();
    let tune =
        "tune --type i8 --type-d f32 --layout NN --tile 32x32x128 --stages 2 --split-k 32 -o .";
    let tuned = json_in(folder.path(), &format!("{tune} --size 32x32x8192 --size 64x32x8192"));
    assert_eq!(tuned.0, 0, "{}", tuned.1);
    let status = |k: u32| json_in(folder.path(), &format!("select . --size 8x8x{k}")).0;
    assert_eq!([status(131_071), status(131_072)], [0, 2]);
}
