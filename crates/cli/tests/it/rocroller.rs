//! The files and flags of rocRoller's GEMM client.

use std::fs;

use crate::{
    json, json_in,
    spec_files::{flags, spec_of},
    wavesmith_in,
};

const FLAT: &str = include_str!("../data/rocroller-flat.yaml");
const NESTED: &str = include_str!("../data/rocroller-nested.yaml");

#[test]
fn rocroller_files_choose_the_kernel() {
    let flat = flags(
        "--tile 128x128x32 --instruction 32x32x8 --wave-grid 2x2 --chiplets 1 --stages 2 --direct-to-lds=false",
    );
    let retyped = FLAT
        .replace("mac_m: 128\n", "")
        .replace("streamK: false", "# note\nSTREAMK: False\nMac_M: 128")
        .replace("half", "Half");
    for text in [FLAT, &FLAT.replace('\n', "\r\n"), &retyped] {
        assert_eq!(spec_of("s.yaml", text, "").as_ref(), Ok(&flat));
    }
    assert_eq!(spec_of("s.yaml", &FLAT.replace("gfx942", "gfxunknown"), "--arch gfx942"), Ok(flat));
    assert_eq!(
        spec_of("s.yaml", FLAT, "--trans_B T --mac_n 64")
            .map(|spec| (spec["layout"].clone(), spec["tile"].clone())),
        Ok(("TT".into(), "128x64x32".into()))
    );

    let types = "--arch gfx950 --type fp4 --type-c f16 --type-d f16 --mx";
    let nested = flags(&format!(
        "{types} --tile 128x128x256 --instruction 16x16x128 --wave-grid 2x2 --chiplets 8 --stages 2 --direct-to-lds"
    ));
    assert_eq!(spec_of("s.yml", NESTED, ""), Ok(nested));
}

#[test]
fn what_would_change_the_result_is_never_dropped() {
    for (from, to, cause) in [
        ("type_acc: float", "type_acc: half", "type_acc"),
        ("scaleBlockSize: 32", "scaleBlockSize: 16", "scaleBlockSize"),
        ("scale_B: Separate", "scale_B: None", "differ"),
        ("scaleType_A: E8M0", "scaleType_A: E4M3", "E8M0"),
        ("pretileA: []", "pretileA: [128, 256]", "pretileA"),
        ("scaleSkipPermlane: None", "scaleSkipPermlane: PreSwizzleScale", "scaleSkipPermlane"),
        ("trans_A: T", "trans_A: C", "N or T"),
        ("trans_A: T", "tans_A: T", "did you mean `trans_A`?"),
        ("gfx950", "gfxunknown", "--arch"),
    ] {
        let message = spec_of("s.yaml", &NESTED.replace(from, to), "").unwrap_err();
        assert!(message.contains(cause), "{to}: {message}");
    }
}

#[test]
fn a_rocroller_script_runs_with_one_note_for_its_hints() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = "gemm --arch gfx90a --hgemm --trans_A N --trans_B T --mac_m=64 --mac_n 64 --mac_k 32 --mi 32x32x8x1 \
                  --loadLDS_A True --unroll_x 0 --workgroupRemapXCCValue -1 --prefetch=False --betaInFma";
    let run = |rest: &str| {
        wavesmith_in(
            folder.path(),
            &kernel.split_whitespace().chain(rest.split(' ')).collect::<Vec<_>>(),
        )
    };
    let generated = run("generate --asm k.s --co k.co");
    let notes = String::from_utf8(generated.stderr).unwrap();
    assert!(
        generated.status.success() && notes.lines().count() == 1 && notes.contains("unroll_x"),
        "{notes}"
    );
    assert!(
        fs::read_to_string(folder.path().join("k.s")).unwrap().contains("v_mfma_f32_32x32x8f16")
    );

    let validate = "gemm -M 70 -N 40 -K 50 --alpha 2 --beta 0.5 validate --load k.co";
    let validated = wavesmith_in(folder.path(), &validate.split(' ').collect::<Vec<_>>());
    assert!(
        String::from_utf8(validated.stdout)
            .unwrap()
            .contains("passed on the simulator at 70x40x50")
    );
    for name in ["e.toml", "e.yaml", "e.json"] {
        assert!(run(&format!("example {name}")).status.success());
        assert_eq!(
            json_in(folder.path(), &format!("gemm --config {name}")).1["spec"]["layout"],
            "NT"
        );
    }
}

#[test]
fn flags_that_would_change_the_result_are_never_dropped() {
    for (line, cause) in [
        ("--hgemm --type_D float", "`hgemm` makes every type half"),
        ("--arch gfx950 --type fp8 --mx --scaleType_B E4M3", "E8M0"),
        ("--arch gfx950 --type fp8 --scales mx-swizzled --scaleBlockSize 16", "scaleBlockSize"),
    ] {
        let (status, object) = json(&format!("gemm {line}"));
        assert!(status == 2 && object["error"].to_string().contains(cause), "{line}: {object}");
    }
    let bf16 = FLAT.replace("half", "bf16");
    assert_eq!(spec_of("s.yaml", &bf16, "--hgemm").unwrap()["type_d"], "f16");
}

#[test]
fn a_mapping_may_be_two_words() {
    for mapping in ["0,8", "0 8"] {
        assert_eq!(
            flags(&format!("--mac_m 64 --workgroupMapping {mapping} info"))["group_size"],
            8
        );
    }
}

#[test]
fn a_solution_file_can_be_tuned_but_describes_no_other_kernel() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("s.yaml"), FLAT).unwrap();
    let (_, tuned) = json_in(folder.path(), "tune --config s.yaml --size 128x128x64");
    assert_eq!(tuned["best"]["spec"]["instruction"], "32x32x8", "{tuned}");
    let (_, refused) = json_in(folder.path(), "softmax --config s.yaml");
    assert!(refused["error"].to_string().contains("describe a GEMM"), "{refused}");
}
