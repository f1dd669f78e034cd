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
        (KERNEL, "k.s", "would replace k.s"),
    ] {
        fs::write(folder.path().join("k.s"), text).unwrap();
        let (status, answer) =
            json_in(folder.path(), &format!("asm k.s --arch gfx942 -o {output}"));
        assert!(status == 2 && answer.to_string().contains(cause), "{answer}");
        assert!(!folder.path().join("k.hsaco").exists());
        assert_eq!(fs::read_to_string(folder.path().join("k.s")).unwrap(), text);
    }
}
