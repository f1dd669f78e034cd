use std::fs;

use wavesmith::code_object;

use crate::json_in;

const KERNEL: &str = "fill:
    v_mov_b32 v1, 1.0 ; one
    ds_write_b32 v0, v1 offset:16
    s_endpgm
.amdhsa_kernel fill
    .amdhsa_next_free_vgpr 2
    .amdhsa_next_free_sgpr 0
    .amdhsa_accum_offset 4
.end_amdhsa_kernel
";

#[test]
fn assembles_a_file_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let objects =
        [KERNEL.to_owned(), format!("\u{feff}{}", KERNEL.replace('\n', "\r\n"))].map(|text| {
            fs::write(folder.path().join("k.s"), text).unwrap();
            let (status, answer) = json_in(folder.path(), "asm k.s --arch MI300X -o k.hsaco");
            assert_eq!((status, &answer["kernels"][0]), (0, &"fill".into()), "{answer}");
            fs::read(folder.path().join("k.hsaco")).unwrap()
        });
    assert_eq!(objects[0], objects[1]);
    let module = code_object::read(&objects[0]).unwrap();
    assert_eq!(module.programs[0].instructions[1].to_string(), "ds_write_b32 v0, v1 offset:16");
}

#[test]
fn a_refusal_names_its_cause_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let two_scalars = KERNEL.replace("v_mov_b32 v1, 1.0", "v_add_f32 v1, s0, s1");
    for (text, output, cause) in [
        (two_scalars.as_str(), "k.hsaco", "line 2: cannot encode `v_add_f32 v1, s0, s1`"),
        ("s_endpgm", "k.hsaco", ".amdhsa_kernel"),
        (KERNEL, "k.s", "k.s is an input"),
    ] {
        fs::write(folder.path().join("k.s"), text).unwrap();
        let (status, answer) =
            json_in(folder.path(), &format!("asm k.s --arch gfx942 -o {output}"));
        assert!(status == 2 && answer.to_string().contains(cause), "{answer}");
        assert!(!folder.path().join("k.hsaco").exists());
        assert_eq!(fs::read_to_string(folder.path().join("k.s")).unwrap(), text);
    }
}

#[test]
fn fix_does_not_move_code_under_a_counted_distance() {
    let folder = tempfile::tempdir().unwrap();
    let descriptor = ".amdhsa_kernel k | .amdhsa_next_free_vgpr 4 | .amdhsa_next_free_sgpr 8 | .amdhsa_accum_offset 4
        .amdhsa_user_sgpr_kernarg_preload_length 1 | .end_amdhsa_kernel";
    let status = |code: &str| {
        let text = format!("k: {code} | s_endpgm | {descriptor}").replace('|', "\n");
        std::fs::write(folder.path().join("k.s"), text).unwrap();
        crate::json_in(folder.path(), "fix k.s --arch gfx942 -o fixed.s").0
    };
    let (early, counted) = ("ds_read_b32 v1, v0 | v_mov_b32 v2, v1", ".rept 61 | s_nop 0 | .endr");
    assert_eq!(status(&format!("{early} | .p2align 8")), 0);
    assert_eq!(status(&format!("s_nop 0 | s_nop 0 | s_nop 0 | {counted} | {early}")), 0);
    assert_ne!(status(&format!("{early} | {counted}")), 0);
    assert_ne!(
        status(&format!(".p2align 8 | .long 0xbf840003 | {early}")),
        0,
        "a branch by a number"
    );
    assert_ne!(status(".p2align 8 | .long 0xd86c0000, 0x01000000, 0x7e040301"), 0, "within a line");
}
