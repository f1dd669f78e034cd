//! `settle` on short programs. A line that starts with `+` is one that it must add; the expected
//! counts are those of the ISA manuals and `llc`.

use gpu_arch::{Counter, OpcodeFlags, Target};
use isa::{Instruction, Operand, Program, Register, WaitCount};
use sched_observers::{SettleError, SettleOptions, settle, settle_with};

use crate::support::{parse, without_additions};

fn lines(program: &Program) -> Vec<String> {
    let expanded = program.expanded();
    expanded.instructions.iter().map(|each| each.display(&program.labels).to_string()).collect()
}

#[track_caller]
fn assert_settles_after(target: &str, text: &str, edit: impl Fn(&mut Program)) {
    let mut program = parse(target, &without_additions(text));
    edit(&mut program);
    settle(&mut program).unwrap();
    assert_eq!(lines(&program), lines(&parse(target, &text.replace("+ ", ""))));
}

#[track_caller]
fn assert_settles(target: &str, text: &str) {
    assert_settles_after(target, text, |_| {});
}

#[test]
fn waits_count_the_loads_behind() {
    assert_settles(
        "gfx942",
        "global_load_dword v1, v0, s[0:1]
         global_load_dword v2, v0, s[0:1]
         ds_read_b32 v3, v0
         global_store_dword v0, v0, s[0:1]
         + s_waitcnt vmcnt(2)
         v_mov_b32 v4, v1
         + s_waitcnt vmcnt(1) lgkmcnt(0)
         v_add_f32 v4, v2, v3",
    );
}

#[test]
fn gfx12_counts_stores_apart_and_keeps_no_order_between_results() {
    assert_settles(
        "gfx1201",
        "global_load_b32 v1, v0, s[0:1]
         global_store_b32 v0, v0, s[0:1]
         s_load_b32 s4, s[0:1], 0
         s_load_b32 s5, s[0:1], 4
         + s_wait_loadcnt 0
         global_load_b32 v1, v0, s[0:1]
         + s_wait_kmcnt 0
         s_mov_b32 s6, s4",
    );
}

#[test]
fn a_prefetch_is_awaited_across_the_back_edge() {
    assert_settles(
        "gfx950",
        "global_load_dword v1, v0, s[0:1]
         global_load_dword v2, v0, s[0:1]
         top:
         + s_waitcnt vmcnt(1)
         v_add_f32 v3, v3, v1
         global_load_dword v1, v0, s[0:1]
         + s_waitcnt vmcnt(1)
         v_add_f32 v3, v3, v2
         global_load_dword v2, v0, s[0:1]
         s_cbranch_scc1 top",
    );
}

#[test]
fn what_only_the_first_iteration_needs_stays_out_of_the_loop() {
    assert_settles(
        "gfx942",
        "s_load_dword s4, s[0:1], 0
         v_mov_b32 v8, 0
         + s_waitcnt lgkmcnt(0)
         + s_nop 0
         top:
         v_mfma_f32_16x16x16_f16 a[0:3], v[8:9], v[8:9], a[0:3]
         ds_read_b32 v1, v0
         ds_read_b32 v2, v0
         + s_waitcnt lgkmcnt(1)
         v_add_f32 v3, s4, v1
         + s_waitcnt lgkmcnt(0)
         v_add_f32 v3, v3, v2
         s_cbranch_scc1 top",
    );
}

#[test]
fn a_join_takes_the_worse_path() {
    assert_settles(
        "gfx942",
        "global_load_dword v1, v0, s[0:1]
         v_mfma_f32_16x16x16_f16 v[4:7], v[8:9], v[8:9], 0
         s_cbranch_scc1 joined
         global_load_dword v2, v0, s[0:1]
         v_mov_b32 v3, 0
         joined:
         + s_waitcnt vmcnt(0)
         + s_nop 4
         v_add_f32 v3, v4, v1",
    );
}

#[test]
fn matrix_distances_follow_the_processor() {
    for (target, mfma, nop) in [
        ("gfx90a", "v_mfma_f32_16x16x16f16 v[4:7], v[0:1], v[2:3], 0", 10),
        ("gfx942", "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[2:3], 0", 6),
        ("gfx950", "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[2:3], 0", 7),
        ("gfx950", "v_mfma_f32_16x16x128_f8f6f4 v[4:7], v[8:15], v[8:15], 0", 11),
        ("gfx950", "v_mfma_f32_16x16x128_f8f6f4 v[4:7], v[8:11], v[8:11], 0 cbsz:4 blgp:4", 7),
    ] {
        assert_settles(target, &format!("{mfma}\n+ s_nop {nop}\nv_mov_b32 v20, v4"));
        assert_settles(target, &format!("{mfma}\nv_mov_b32 v20, v21"));
    }
}

/// LLVM's pull requests 218363 and 222040 mend these two.
#[test]
fn the_gaps_of_llvm_22_are_closed() {
    assert_settles(
        "gfx950",
        "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[4:7], a[0:3]
         v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[4:7], a[0:3]
         + s_nop 5
         v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[4:5], a[0:3]",
    );
    assert_settles(
        "gfx950",
        "v_mfma_f32_32x32x4_2b_f16 a[0:31], v[0:1], v[2:3], 0
         s_nop 15
         s_nop 2
         + s_nop 0
         v_accvgpr_read_b32 v0, a0",
    );
}

#[test]
fn soft_clauses_are_broken_unless_xnack_is_off() {
    let (first, second) = ("s_load_dword s4, s[0:1], 0", "s_load_dwordx2 s[0:1], s[0:1], 8");
    assert_settles("gfx942", &format!("{first}\n+ s_nop 0\n{second}"));
    assert_settles("gfx942:xnack-", &format!("{first}\n{second}"));
}

#[test]
fn rdna4_awaits_sgprs_that_a_vector_instruction_has_read() {
    assert_settles(
        "gfx1201",
        "v_mov_b32 v0, s2
         s_mov_b32 s4, 1
         s_mov_b32 s3, 1
         v_mov_b32 v1, s4
         + s_wait_alu depctr_sa_sdst(0)
         v_mov_b32 v1, s3
         v_cmpx_eq_u32 v0, v1
         + v_cmp_eq_u32 null, 0, 0
         v_permlane16_b32 v2, v3, s8, s9",
    );
}

#[test]
fn gfx1250_counts_only_vector_instructions_after_a_wmma() {
    assert_settles(
        "gfx1250",
        "global_store_b32 v40, v41, s[0:1]
         v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]
         s_mov_b32 s4, 0
         + s_wait_xcnt 0
         v_mov_b32 v41, 0
         + v_nop
         + v_nop
         + v_nop
         v_mov_b32 v8, 0",
    );
}

#[test]
fn a_barrier_waits_only_for_the_regions_it_names() {
    let text = "buffer_load_dword v0, s[0:3], 0 offen lds
                buffer_load_dword v0, s[0:3], 0 offen lds
                ds_write_b32 v0, v1
                ds_write_b32 v0, v1
                + s_waitcnt vmcnt(1) lgkmcnt(1)
                s_barrier
                ds_read_b32 v2, v0
                + s_waitcnt vmcnt(0)
                ds_read_b32 v3, v0";
    let regions = [(0, 256), (512, 256), (256, 256), (768, 256), (0, 512), (0, 4), (512, 4)];
    assert_settles_after("gfx950", text, |program| {
        for (instruction, (offset, bytes)) in program.instructions.iter_mut().zip(regions) {
            match instruction.dsts() {
                [] => instruction.add_extra_dst(Operand::lds(offset, bytes)),
                _ => instruction.add_extra_src(Operand::lds(offset, bytes)),
            }
        }
    });
}

#[test]
fn fences_and_drain_requests_wait_only_if_something_is_in_flight() {
    let mut program = parse("gfx1201", "global_store_b32 v0, v1, s[0:1]\nds_store_b32 v0, v1");
    program.instructions[0].add_extra_dst(Operand::memory(7));
    let fence = |id| Instruction::default().with_extra_src(Operand::memory(id));
    let drain = Instruction::wait(WaitCount::NONE.draining(Counter::Ds).draining(Counter::Load));
    program.instructions.extend([fence(8), fence(7), drain]);
    settle(&mut program).unwrap();
    let waits: Vec<Vec<_>> =
        program.instructions[2..].iter().map(|each| each.wait_count().iter().collect()).collect();
    assert_eq!(waits, [vec![], vec![(Counter::Store, 0)], vec![(Counter::Ds, 0)]]);
}

#[test]
fn waits_for_old_reads_merge_and_one_for_a_recent_read_does_not() {
    let mfma = "v_mfma_f32_32x32x8_f16 a[0:15], v[8:9], v[8:9], a[0:15]\n".repeat(8);
    let read = |v| format!("ds_read_b32 v{v}, v0\n");
    let uses = "v_mov_b32 v5, v1\nv_mov_b32 v5, v2\nv_mov_b32 v5, v3";
    let text = [read(1), read(2), mfma, read(3), uses.into()].concat();
    let counts = |options| {
        let mut program = parse("gfx942", &text);
        settle_with(&mut program, options).unwrap();
        let waits = program.instructions.iter().map(|each| each.wait_count().get(Counter::Ds));
        waits.flatten().collect::<Vec<_>>()
    };
    assert_eq!(counts(SettleOptions::default()), [1, 0]);
    assert_eq!(counts(SettleOptions::default().without_merging()), [2, 1, 0]);
    assert_eq!(counts(SettleOptions::default().merge_after(0, 0)), [0]);
}

#[test]
fn waits_merge_across_the_back_edge_and_early_exits() {
    let mfmas = "v_mfma_f32_32x32x8_f16 a[0:15], v[8:9], v[8:9], a[0:15]\n".repeat(8);
    assert_settles(
        "gfx942",
        &format!(
            "top:
             + s_waitcnt lgkmcnt(0)
             v_add_f32 v5, v5, v1
             s_cbranch_scc0 out
             v_add_f32 v5, v5, v2
             ds_read_b32 v1, v0
             ds_read_b32 v2, v0
             {mfmas}s_cbranch_scc1 top
             out:"
        ),
    );
}

#[test]
fn one_bank_switch_serves_a_run_of_instructions() {
    let target: Target = "gfx1250".parse().unwrap();
    let op = |name, registers: &[u32]| {
        let operands: Vec<Operand> =
            registers.iter().map(|&v| Register::vgpr(v, 1).into()).collect();
        Instruction::new(target.processor().opcode(name).unwrap(), &operands)
    };
    let mut program = Program::new(target);
    program.instructions = vec![
        op("v_mov_b32", &[1, 2]),
        op("v_mov_b32", &[257, 2]),
        op("v_add_f32", &[258, 3, 520]),
        op("ds_store_b32", &[4, 521]),
        op("v_mov_b32", &[1, 770]),
    ];
    settle(&mut program).unwrap();
    let modes: Vec<_> = program.instructions.iter().map(Instruction::mode).collect();
    assert_eq!(modes, [None, Some(0b01_00_10_00), None, None, Some(0b11)]);

    let pair = op("v_dual_mov_b32", &[0, 1]).with_dual(op("v_dual_mov_b32", &[257, 2]));
    assert!(pair.is(OpcodeFlags::DUAL));
    program.instructions = vec![pair];
    assert_eq!(settle(&mut program), Err(SettleError::UnreachableRegisters { index: 0 }));
}
