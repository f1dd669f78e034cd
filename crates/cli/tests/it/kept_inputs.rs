//! No command replaces a file that it has read, unless that is its job.

use std::fs;

use crate::json_in;

#[test]
fn an_output_aimed_at_an_input_is_refused_under_any_spelling() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    assert_eq!(json_in(folder, "gemm --tile 64x64x32 --size 9x9x9 -o x --save-case case").0, 0);
    let edited = fs::read_to_string(folder.join("x/kernel.s")).unwrap() + "; my edit\n";
    fs::write(folder.join("x/kernel.s"), edited).unwrap();
    let mut spellings = vec!["x", "./x/", "x/new/..", "case/../x"];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("x", folder.join("link")).unwrap();
        spellings.push("link");
    }
    let mut lines: Vec<_> = [
        "gemm --config x/kernel.json --type bf16 -o x",
        "gemm --load x/kernel.s --graph x/kernel.json",
        "asm x/kernel.s -o x/kernel.s",
        "run case --report case/launch.json",
        "run case --report case/a.bin",
    ]
    .map(str::to_owned)
    .into();
    for x in spellings {
        let outputs = [
            format!("-o {x}"),
            format!("--save-case {x}"),
            format!("--report {x}/kernel.s"),
            format!("--graph {x}/kernel.s"),
            format!("--asm {x}/kernel.s"),
        ];
        lines.extend(outputs.map(|output| format!("gemm --load x/kernel.s --size 9x9x9 {output}")));
    }
    let inputs = || {
        ["x/kernel.s", "x/kernel.json", "case/launch.json", "case/a.bin"]
            .map(|name| fs::read(folder.join(name)).unwrap())
    };
    let before = inputs();
    for line in lines {
        let (status, object) = json_in(folder, &line);
        assert!(status == 2 && object.to_string().contains("is an input"), "{line}: {object}");
        assert!(inputs() == before, "{line}");
    }
    assert!(!folder.join("x/launch.json").exists());
}

#[test]
fn an_input_may_be_written_where_nothing_is_lost_or_that_is_the_job() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    assert_eq!(json_in(folder, "softmax -o x").0, 0);
    assert_eq!(json_in(folder, "softmax --config x/kernel.json -o x").0, 0);
    fs::write(folder.join("loop.s"), "ds_read_b32 v0, v1\nv_mov_b32 v2, v0\n").unwrap();
    assert_eq!(json_in(folder, "fix loop.s --arch gfx942 -o ./loop.s").0, 0);
    assert!(fs::read_to_string(folder.join("loop.s")).unwrap().contains("s_waitcnt lgkmcnt(0)"));
}
