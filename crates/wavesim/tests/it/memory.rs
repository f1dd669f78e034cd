//! Sparse memory, and launches that are refused.

use wavesim::{Buffer, FindingKind, Kernel, Launch, Memory, SimError};

use crate::{source, try_run};

#[test]
fn one_workgroup_of_a_huge_grid_touches_a_page_of_a_huge_buffer() {
    let body = "s_mov_b32 s3, 0 | s_lshl_b64 s[2:3], s[2:3], 8 | s_add_u32 s6, s6, s2 | s_addc_u32 s7, s7, s3
        global_store_dword v1, v0, s[6:7]";
    let kernel = Kernel::new(&isa::parse(&source("gfx942", body)).unwrap().programs[0]).unwrap();
    let mut memory = Memory::new();
    let size = 8 << 30;
    let output = memory.allocate(Buffer::new("out", size).filled_with(&[1, 2, 3])).unwrap();
    let arguments = [0, output].map(u64::to_le_bytes);
    let launch =
        Launch::new(&kernel, [1 << 25, 1, 1], arguments.as_flattened()).workgroup([64, 1, 1]);
    assert!(matches!(launch.run(&mut memory), Err(SimError::TooManyWorkgroups(_))));
    assert_eq!(launch.only(vec![[(1 << 25) - 1, 0, 0]]).run(&mut memory).unwrap().findings, []);
    assert_eq!(memory.written(output), vec![size - 1024..size]);
    let mut bytes = [0; 8];
    memory.read(output + size - 258, &mut bytes).unwrap();
    // 2^33 - 258 leaves 2 when divided by 3.
    assert_eq!(bytes, [3, 1, 0, 0, 0, 0, 1, 0]);
    assert!(memory.read(output + size - 7, &mut bytes).is_err());
}

#[test]
fn uninitialised_values_stay_so_through_a_scratch_buffer() {
    let findings = |stored: &str| {
        let body = format!(
            "{stored} | global_load_dword v2, v1, s[4:5] | s_waitcnt vmcnt(0) | global_store_dword v1, v2, s[6:7]"
        );
        let kernel =
            Kernel::new(&isa::parse(&source("gfx942", &body)).unwrap().programs[0]).unwrap();
        let mut memory = Memory::new();
        let buffers = [Buffer::new("scratch", 256).uninitialised(), Buffer::new("out", 256)];
        let arguments = buffers.map(|buffer| memory.allocate(buffer).unwrap().to_le_bytes());
        let report = Launch::new(&kernel, [1; 3], arguments.as_flattened())
            .workgroup([64, 1, 1])
            .run(&mut memory)
            .unwrap();
        report
            .findings
            .into_iter()
            .map(|finding| (finding.kind, finding.at.line))
            .collect::<Vec<_>>()
    };
    assert_eq!(findings("global_store_dword v1, v0, s[4:5]"), []);
    assert_eq!(
        findings("global_store_dword v1, v9, s[4:5]"),
        [(FindingKind::Uninitialised, Some(9))]
    );
    assert_eq!(findings(""), [(FindingKind::Uninitialised, Some(9))]);
}

#[test]
fn impossible_launches_are_refused() {
    let refusal = |threads, adjust: &dyn Fn(Launch) -> Launch| {
        try_run("gfx942", "", [2, threads], adjust).err().unwrap().to_string()
    };
    assert!(refusal(0, &|launch| launch).contains("1 to 1024 threads"));
    assert!(refusal(1025, &|launch| launch).contains("1 to 1024 threads"));
    assert!(refusal(64, &|launch| launch.dynamic_lds(65536)).contains("66560 bytes of LDS"));
    assert!(refusal(64, &|launch| launch.only(vec![[2, 0, 0]])).contains("outside the grid"));
    assert!(Memory::new().allocate(Buffer::new("all", u64::MAX)).is_err());
}

#[test]
fn an_instruction_that_is_lacking_is_named() {
    let error =
        try_run("gfx942", "v_cubeid_f32 v2, v0, v0, v0", [1, 64], &|launch| launch).err().unwrap();
    assert_eq!(
        error.to_string(),
        "line 6: `v_cubeid_f32 v2, v0, v0, v0`: the simulator does not implement this instruction for gfx942"
    );
}
