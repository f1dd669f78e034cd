//! Spec files, `kernel.json`, and rocRoller's files and flags.

use std::fs;

use serde_json::Value;

use crate::{json, json_in, wavesmith_in};

const TOML: &str = "version = 1\nkernel = \"gemm\"\narch = \"gfx942\"\ntype = \"bf16\"\nlayout = \"NT\"\ntile = \"64x64x32\"\n\n[options]\nscheduler = \"sequential\"\n";
const FLAT: &str = include_str!("../data/rocroller-flat.yaml");
const NESTED: &str = include_str!("../data/rocroller-nested.yaml");

/// The spec that `gemm` makes of a file and flags, or its error.
fn spec_of(name: &str, text: &str, flags: &str) -> Result<Value, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), text).unwrap();
    match json_in(folder.path(), &format!("gemm --config {name} {flags}")) {
        (0, object) => Ok(object["spec"].clone()),
        (status, object) => {
            assert_eq!(status, 2);
            Err(object["error"].as_str().unwrap().to_owned())
        }
    }
}

fn flags(line: &str) -> Value {
    let (status, object) = json(&format!("gemm {line}"));
    assert_eq!(status, 0, "{object}");
    object["spec"].clone()
}

#[test]
fn a_spec_file_means_the_same_however_it_was_typed() {
    let want = flags("--type bf16 --layout NT --tile 64x64x32 --scheduler sequential");
    let retyped = "# mine\nScheduler = 'SEQUENTIAL'\nTILE = [64, 64, 32] # small\nLayout = 'nt'\n\nType-A = 'BFloat16'\narch = 'mi300x'";
    for text in [TOML, &TOML.replace('\n', "\r\n"), &format!("\u{feff}{TOML}"), retyped] {
        assert_eq!(spec_of("k.toml", text, "").as_ref(), Ok(&want), "{text}");
    }
}

#[test]
fn flags_override_the_file() {
    let want =
        flags("--arch gfx90a --type f16 --layout NT --tile 128x64x32 --scheduler sequential");
    assert_eq!(spec_of("k.toml", TOML, "--arch MI250 --type HALF --tile 128x64x32"), Ok(want));
}

#[test]
fn mistakes_in_a_spec_file_are_named() {
    for (text, cause) in [
        ("tiel = '64x64x32'", "did you mean `tile`?"),
        ("[options]\nschedular = 'random'", "did you mean `scheduler`?"),
        ("[options]\ntile = '64x64x32'", "does not belong in [options]"),
        ("waves = 'four'", "`waves`"),
        ("tile = '64x64'", "3 whole numbers"),
        ("version = 2\nfuture = 1", "version 2"),
        ("kernel = 'softmax'", "softmax"),
        ("waves = 2\nWaves = 4", "twice"),
        ("waves = 2\nwave_grid = '2x2'", "has 4 waves"),
        ("split_k = 2\nstream_k = true", "keep one"),
        ("arch = gfx942", "line 1"),
        ("", "no settings"),
        (&format!("tile = {}", "[".repeat(100_000)), "recurs"),
        (&"#".repeat(2 << 20), "limit of 1 MiB"),
    ] {
        let message = spec_of("k.toml", text, "").unwrap_err();
        assert!(
            message.contains(cause) && message.contains("k.toml") != cause.contains("has 4"),
            "{cause}: {message:.300}"
        );
    }
}

#[test]
fn kernel_json_regenerates_its_kernel_byte_for_byte() {
    for (command, flags) in [
        (
            "gemm",
            "--arch gfx950:xnack- --tile 64x64x64 --split-k 2 --scheduler random --seed 7 --epilogue relu(acc+bias)",
        ),
        ("attention", "--head-dim 64 --causal --type bf16"),
        ("softmax", "--arch gfx1201 --cols 100"),
        ("rmsnorm", "--name norm --type f32"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(json_in(folder.path(), &format!("{command} {flags} -o first")).0, 0);
        assert_eq!(
            json_in(folder.path(), &format!("{command} --config first/kernel.json -o second")).0,
            0
        );
        for name in ["kernel.s", "kernel.hsaco", "kernel.json"] {
            let [first, second] = ["first", "second"]
                .map(|part| fs::read(folder.path().join(part).join(name)).unwrap());
            assert!(first == second, "{command}: {name} differs");
        }
    }
}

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

    let validated = run("-M 70 -N 40 -K 50 --alpha 2 --beta 0.5 validate --load k.co");
    assert!(
        String::from_utf8(validated.stdout)
            .unwrap()
            .contains("passed on the simulator at 70x40x50")
    );
    for name in ["e.toml", "e.yaml"] {
        assert!(run(&format!("example {name}")).status.success());
        assert_eq!(
            json_in(folder.path(), &format!("gemm --config {name}")).1["spec"]["layout"],
            "NT"
        );
    }
}
