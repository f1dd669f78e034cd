use code_object::{ReadError, WriteError, decode, encode};
use gpu_arch::Processor::{Gfx942, Gfx1201};
use isa::Program;

use crate::parse;

/// The `s_mov_b32` constants met on the way to the end, when conditional branches are taken once.
fn walk(program: &Program) -> Vec<i64> {
    let (positions, mut taken) = (program.label_positions(), Vec::new());
    let (mut at, mut marks) = (0, Vec::new());
    loop {
        let instruction = &program.instructions[at];
        match instruction.opcode().map(|opcode| opcode.mnemonic()) {
            Some("s_endpgm") => return marks,
            Some("s_mov_b32") => marks.extend(instruction.srcs()[0].int()),
            Some("s_cbranch_scc1") if taken.contains(&at) => {}
            Some("s_cbranch_scc1" | "s_branch") => {
                taken.push(at);
                at = positions[instruction.branch_target().unwrap().index()].unwrap();
            }
            _ => {}
        }
        at += 1;
    }
}

#[test]
fn long_branches_reach_their_targets_and_leave_the_path_between_alone() {
    let filler = |mark: usize| format!("s_mov_b32 s0, {mark}\n{}", "v_nop\n".repeat(20_000));
    let body: String = (1..=5).map(filler).collect();
    let text = format!(
        "top: s_cbranch_scc1 bottom\n{body}bottom: s_mov_b32 s0, 6\ns_cbranch_scc1 top\ns_endpgm"
    );
    let code = encode(&parse(Gfx942, &text)).unwrap();
    assert_eq!(walk(&decode(Gfx942.into(), &code).unwrap()), [6, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn the_longest_plain_branch_needs_no_relay() {
    let size = |dwords| {
        let text = format!("s_branch end\n{}end: s_endpgm", "s_nop 0\n".repeat(dwords));
        encode(&parse(Gfx1201, &text)).unwrap().len() / 4
    };
    assert_eq!(size(32767), 32767 + 2);
    assert!(size(32768) > 32768 + 2);
}

#[test]
fn branches_to_nowhere_are_errors() {
    let mut program = parse(Gfx942, "s_branch end\nend: s_endpgm");
    program.instructions.retain(|instruction| instruction.defined_label().is_none());
    assert_eq!(encode(&program), Err(WriteError::UndefinedLabel("end".into())));
    let into_a_literal = [0xbf82_0001_u32, 0xbe80_00ff, 0x1234].map(u32::to_le_bytes).concat();
    assert_eq!(decode(Gfx942.into(), &into_a_literal), Err(ReadError::Branch(0)));
}
