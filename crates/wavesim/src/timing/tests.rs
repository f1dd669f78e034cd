//! The timing model against published timings of single instructions.

use super::{Cause, Recording, Timing, TimingError, Unit, work::Kind};
use crate::{Buffer, Kernel, Launch, Memory};

const MFMA: &str = "v_mfma_f32_16x16x16_f16 v[8:11], v[4:5], v[6:7], v[8:11]\n";
const ADD: &str = "v_add_f32 v2, v3, v3\n";
const LOAD: &str = "global_load_dwordx4 v[4:7], v1, s[0:1]\n";
const NEXT_KIB: &str = "v_add_u32 v1, 4096, v1\n";

/// Records `body` in `waves` waves. `v1` is 16 times the thread's index, and `s[0:1]` is a buffer.
fn record(target: &str, waves: u32, body: &str) -> Result<Recording, TimingError> {
    let (load, lanes, accum_offset) = match target {
        _ if target.starts_with("gfx1") => ("s_load_b64", 32, ""),
        _ => ("s_load_dwordx2", 64, ".amdhsa_accum_offset 64"),
    };
    let text = format!(
        ".amdgcn_target \"amdgcn-amd-amdhsa--{target}\"
        k:
        v_lshlrev_b32 v1, 4, v0
        {load} s[0:1], s[0:1], 0
        s_waitcnt lgkmcnt(0)
        {body}
        s_endpgm
        .amdhsa_kernel k
        .amdhsa_user_sgpr_kernarg_segment_ptr 1
        .amdhsa_kernarg_size 8
        .amdhsa_group_segment_fixed_size 65536
        .amdhsa_next_free_vgpr 72
        .amdhsa_next_free_sgpr 16
        {accum_offset}
        .end_amdhsa_kernel"
    );
    let kernel = Kernel::new(&isa::parse(&text).unwrap().programs[0])?;
    let mut memory = Memory::new();
    let arguments = memory.allocate(Buffer::new("data", 1 << 24))?.to_le_bytes();
    let launch = Launch::new(&kernel, [1; 3], &arguments).workgroup([lanes * waves, 1, 1]);
    launch.step_limit(100_000).record(&mut memory, [0; 3])
}

fn time(target: &str, waves: u32, body: &str) -> Timing {
    record(target, waves, body).unwrap().time(1, 0.0)
}

/// The cycles that each further `group` of instructions adds, once queues have filled.
fn interval(target: &str, waves: u32, group: &str) -> u64 {
    let cycles = |count| time(target, waves, &group.repeat(count)).cycles;
    (cycles(64) - cycles(32)) / 32
}

/// A loop that runs `body` `count` times.
fn repeat(count: u32, body: &str) -> String {
    format!(
        "s_mov_b32 s4, {count}\ntop:\n{body}s_sub_u32 s4, s4, 1\ns_cmp_lg_u32 s4, 0\ns_cbranch_scc1 top"
    )
}

/// tingqli/pyhip, on gfx942.
#[test]
fn vector_arithmetic_and_what_a_matrix_instruction_hides() {
    let one_wave = |group: &str| interval("gfx942", 1, group);
    assert_eq!(one_wave(ADD), 4);
    assert_eq!(one_wave("v_exp_f32 v2, v3\n"), 16);
    assert_eq!(one_wave("v_rcp_f32 v2, v3\n"), 16);
    assert_eq!(one_wave(MFMA), 16);
    assert_eq!(one_wave(&format!("{MFMA}{}", ADD.repeat(3))), 16);
    assert_eq!(one_wave(&format!("{MFMA}{}", ADD.repeat(4))), 20);
    assert_eq!(one_wave(&format!("{MFMA}v_pk_add_f32 v[2:3], v[4:5], v[6:7]\n")), 20);
}

/// The same three are hidden when they come from another wave of the SIMD.
#[test]
fn another_wave_works_beside_the_matrix_unit() {
    let cycles = |count| {
        let (matrix, vector) = (MFMA.repeat(count), ADD.repeat(3 * count));
        let roles = "v_readfirstlane_b32 s4, v0\ns_cmp_ge_u32 s4, 256\ns_cbranch_scc1 other";
        time("gfx942", 8, &format!("{roles}\n{matrix}s_endpgm\nother:\n{vector}")).cycles
    };
    assert_eq!(cycles(64) - cycles(32), 32 * 16);
}

/// AMD's matrix instruction calculator, and the gfx950 traces of jhinpan/flydsl-kernel-profiling-lib.
#[test]
fn matrix_instructions_back_to_back() {
    let f64_then_add = format!("v_mfma_f64_16x16x4_f64 v[8:15], v[4:5], v[6:7], v[8:15]\n{ADD}");
    assert_eq!(interval("gfx942", 1, &f64_then_add), 32 + 4);
    let bf16 = "v_mfma_f32_16x16x32_bf16 v[8:11], v[4:7], v[12:15], v[8:11]\n";
    assert_eq!(interval("gfx950", 1, bf16), 16);
    let scaled = "v_mfma_scale_f32_16x16x128_f8f6f4 v[8:11], v[16:23], v[24:31], v[8:11], v2, v3\n";
    assert_eq!(interval("gfx950", 1, scaled), 32);
}

/// The thread traces of rocprof-trace-decoder and jhinpan/flydsl-kernel-profiling-lib.
#[test]
fn waits_barriers_and_nops() {
    assert_eq!(interval("gfx942", 1, "s_waitcnt vmcnt(0)\n"), 4);
    assert_eq!(interval("gfx950", 4, "s_barrier\n"), 8);
    assert_eq!(interval("gfx942", 1, "s_nop 7\n"), 32);
}

/// tingqli/pyhip, ROCm/gfx950-gluon-tutorials and the rocprofiler-compute manual.
#[test]
fn lds_intervals_and_latencies() {
    let read = "ds_read_b128 v[4:7], v1\n";
    assert_eq!(interval("gfx942", 1, read), 16);
    assert_eq!([1, 4].map(|waves| interval("gfx950", waves, read)), [8, 16]);
    assert_eq!(interval("gfx942", 1, &format!("{read}s_waitcnt lgkmcnt(0)\n")), 64);
    assert_eq!(interval("gfx942", 1, "ds_read_b32 v4, v2\ns_waitcnt lgkmcnt(0)\n"), 52);
    assert_eq!(interval("gfx942", 1, "ds_write_b32 v2, v4\n"), 4 + 4);
    assert_eq!(interval("gfx942", 1, "ds_write_b128 v1, v[4:7]\n"), 4 + 4 * 4);
}

/// RRZE-HPC/gpu-benches, caps-tum/mt4g and ROCm/gfx950-gluon-tutorials. Turns round up to fours.
#[test]
fn load_latencies_and_throughput() {
    let waited = format!("{LOAD}s_waitcnt vmcnt(0)\n");
    assert_eq!(interval("gfx942", 1, &waited), 119_u64.next_multiple_of(4));
    assert_eq!(interval("gfx90a", 1, &waited), 128);
    assert_eq!(interval("gfx942", 1, "s_load_dword s4, s[0:1], 0\ns_waitcnt lgkmcnt(0)\n"), 48);
    assert_eq!(interval("gfx950", 4, &format!("{LOAD}{NEXT_KIB}")), 64);
}

/// Each lane wants a line of its own, so four loads are the 32 KiB that may be in flight. From
/// memory they take its 885 cycles; from a cache, the L1's 64 bytes per cycle are the limit.
#[test]
fn bytes_in_flight_bound_scattered_loads() {
    let cycles = |count, from_memory| {
        let loads = "global_load_dword v4, v1, s[0:1]\nv_add_u32 v1, 8192, v1\n".repeat(count);
        let recording = record("gfx942", 1, &format!("v_lshlrev_b32 v1, 7, v0\n{loads}"));
        recording.unwrap().time(1, from_memory).cycles
    };
    assert_eq!(cycles(24, 1.0) - cycles(20, 1.0), 885);
    assert_eq!(cycles(24, 0.0) - cycles(20, 0.0), (32 << 10) / 64);
}

#[test]
fn priority_decides_who_gets_the_matrix_unit() {
    let stall_of_late_waves = |priority| {
        let roles = "v_readfirstlane_b32 s4, v0\ns_cmp_ge_u32 s4, 256\ns_cbranch_scc1 late";
        let (early, late) = (MFMA.repeat(100), format!("s_setprio {priority}\n{MFMA}"));
        let timing = time("gfx942", 8, &format!("{roles}\n{early}s_endpgm\nlate:\n{late}"));
        // The mean is over all eight waves.
        2.0 * timing.profile.instructions.iter().nth_back(1).unwrap().stalls[Cause::Matrix]
    };
    assert!(stall_of_late_waves(0) > 90.0 * 16.0);
    assert!(stall_of_late_waves(1) < 16.0);
}

#[test]
fn the_main_loop_is_measured_against_the_peak_rate_of_its_type() {
    let body = repeat(20, &MFMA.repeat(256));
    let [full, half] = ["gfx942", "gfx950"].map(|target| time(target, 4, &body));
    let main = full.main_loop.as_ref().unwrap();
    assert_eq!((main.iterations, full.matrix_floor), (20, 20 * 4096));
    assert!(main.mfma_busy > 0.98 && main.mfma_busy == 4096.0 / main.cycles_per_iteration);
    assert_eq!(main.timeline.iter().filter(|span| span.unit == Unit::Matrix).count(), 256);
    // gfx950 has an instruction that does twice as much in the same time.
    assert_eq!(half.main_loop.unwrap().mfma_busy, main.mfma_busy / 2.0);
    assert_eq!(time("gfx942", 1, &body).main_loop.unwrap().mfma_busy, main.mfma_busy / 4.0);
}

#[test]
fn a_few_iterations_extrapolate_to_many() {
    let body = format!("{LOAD}{NEXT_KIB}s_waitcnt vmcnt(1)\ns_barrier\n{}", MFMA.repeat(40));
    let [few, many] = [5, 200].map(|count| time("gfx942", 4, &repeat(count, &body)));
    assert_eq!(few.extrapolate(200.0), many.cycles as f64);
}

#[test]
fn stalls_and_conflicts_name_their_line() {
    let body = "v_lshlrev_b32 v1, 7, v0\nds_read_b128 v[4:7], v1\ns_waitcnt lgkmcnt(0)";
    let recording = record("gfx942", 1, body).unwrap();
    let timing = recording.time(1, 0.0);
    let on_line = |line| timing.profile.instructions.iter().find(|i| i.line == Some(line)).unwrap();
    // nod-ai/amd-shark-ai counted 3584 conflict cycles in 64 such reads.
    assert_eq!(on_line(7).conflict_cycles, 56.0);
    assert_eq!(recording.trace.banks(on_line(7).index).unwrap().cost.conflict_cycles, 56);
    assert_eq!(on_line(8).stalls.ranked()[0].0, Cause::LdsWait);
    assert!(timing.main_loop.is_none());
}

#[test]
fn an_endless_kernel_is_refused() {
    let endless = record("gfx942", 1, "top:\ns_add_u32 s4, s4, 1\ns_branch top");
    assert_eq!(endless.err(), Some(TimingError::TooLong(100_000)));
}

/// ROCm/gfx950-gluon-tutorials, `kernels/attention`: an exp takes 8 cycles, so it and three plain
/// instructions fit the 24 that a 32x32 MFMA leaves.
#[test]
fn an_exp_hides_behind_a_matrix_instruction_on_gfx950() {
    let exp = "v_exp_f32 v2, v3\n";
    assert_eq!(interval("gfx950", 1, exp), 8);
    let mfma = "v_mfma_f32_32x32x16_bf16 v[16:31], v[4:7], v[8:11], v[16:31]\n";
    assert_eq!(interval("gfx950", 1, &format!("{mfma}{exp}{}", ADD.repeat(3))), 32);
}

/// The thread traces in tinygrad/tinygrad, `extra/sqtt/examples`.
#[test]
fn rdna_latencies() {
    let one_wave = |group: &str| interval("gfx1201", 1, group);
    assert_eq!(one_wave(ADD), 1);
    assert_eq!(one_wave("s_add_co_u32 s4, s4, 1\ns_wait_alu depctr_sa_sdst(0)\n"), 9);
    assert_eq!(one_wave("v_add_f32 v2, v2, v3\n"), 5);
    assert_eq!(one_wave("ds_load_b32 v4, v2\ns_wait_dscnt 0\n"), 32);
    assert_eq!(one_wave("v_lshlrev_b64 v[2:3], 1, v[4:5]\n"), 2);
    assert_eq!(one_wave("v_mad_co_u64_u32 v[2:3], null, v4, v5, v[6:7]\n"), 4);
    assert_eq!(one_wave("v_exp_f32 v2, v3\n"), 4);
    let empty_loop = time("gfx1201", 1, &repeat(20, "")).main_loop.unwrap();
    assert_eq!(empty_loop.cycles_per_iteration, 20.0);
}

/// The RDNA3 manual, 5.7, and LLVM's machine model.
#[test]
fn rdna_hides_latency_only_behind_a_delay() {
    let chain = "v_add_f32 v2, v2, v3\n";
    let delayed = format!("s_delay_alu instid0(VALU_DEP_1)\n{chain}");
    assert_eq!(interval("gfx1100", 1, &delayed), 5);
    assert_eq!(interval("gfx1100", 16, &delayed), 5);
    assert!(interval("gfx1100", 16, chain) > 10);
    assert_eq!(interval("gfx1151", 1, "v_exp_f32 v2, v2\n"), 10);
    assert_eq!(interval("gfx1151", 1, &format!("v_exp_f32 v8, v9\n{}", ADD.repeat(3))), 4);
}

/// A counter that passes bit-reversed through a VGPR hides the loop's length, so all of it is run.
#[test]
fn skipping_through_a_loop_keeps_the_figures() {
    let body = format!("{LOAD}{NEXT_KIB}s_waitcnt vmcnt(1)\ns_barrier\n{}", MFMA.repeat(12));
    let tests = [
        ("300", "s_sub_u32 s4, s4, 1\ns_cmp_lg_u32 s4, 0\ns_cbranch_scc1 top"),
        ("-300", "s_add_u32 s4, s4, 1\ns_cbranch_scc0 top"),
        ("7", "s_add_i32 s4, s4, 3\ns_cmp_ge_i32 s4, 906\ns_cbranch_scc1 out\ns_branch top\nout:"),
    ];
    for (start, test) in tests {
        let [skipped, whole] = ["s5", "s4"].map(|restored| {
            let hide = format!("v_bfrev_b32 v3, v3\nv_readfirstlane_b32 {restored}, v3\n");
            let step = test.replacen('\n', "\nv_bfrev_b32 v3, s4\n", 1);
            let text =
                format!("s_mov_b32 s4, {start}\nv_bfrev_b32 v3, s4\ntop:\n{hide}{body}{step}");
            record("gfx942", 4, &text).unwrap()
        });
        assert!(skipped.trace.waves[0].len() < 1000 && whole.trace.stretches[0].is_empty());
        let figures = [skipped, whole].map(|recording| {
            let Timing { cycles, matrix_floor, main_loop, profile, .. } = recording.time(1, 0.0);
            let most = profile.instructions.iter().map(|it| it.executions.round() as u32).max();
            (cycles, (matrix_floor, main_loop.unwrap().iterations, most))
        });
        assert!(figures[0].0.abs_diff(figures[1].0) < figures[1].0 / 500, "{test}: {figures:?}");
        assert_eq!(figures.map(|it| it.1), [(300 * 12 * 16, 300, Some(300)); 2], "{test}");
    }
}

#[test]
fn nested_loops_of_any_length_are_timed() {
    let inner = repeat(1_000_000, &MFMA.repeat(8));
    let outer = "s_sub_u32 s5, s5, 1\ns_cmp_lg_u32 s5, 0\ns_cbranch_scc1 outer";
    let timing = time("gfx942", 4, &format!("s_mov_b32 s5, 5000\nouter:\n{inner}\n{outer}"));
    assert_eq!(timing.matrix_floor, 5000 * 1_000_000 * 8 * 16);
    let in_the_loop = 5e9 * timing.main_loop.unwrap().cycles_per_iteration;
    assert!((timing.cycles as f64 / in_the_loop - 1.0).abs() < 1e-4, "{}", timing.cycles);
}

/// How often a loop runs whose count `setup` leaves in `v2`.
fn trips(setup: &str) -> u32 {
    let count = "v_readfirstlane_b32 s6, v2\nagain:\ns_nop 0\ns_sub_u32 s6, s6, 1";
    let body = format!("{setup}\n{count}\ns_cmp_gt_i32 s6, 0\ns_cbranch_scc1 again");
    let recording = record("gfx942", 1, &format!("{body}\n{MFMA}")).unwrap();
    let trace = &recording.trace;
    let steps = trace.waves[0].iter().zip(trace.weights(0));
    let nops = steps.filter(|(step, _)| matches!(trace.kind(step), Kind::Idle(1)));
    // `s_endpgm` is of the same kind.
    nops.map(|(_, weight)| weight).sum::<f64>().round() as u32 - 1
}

#[test]
fn data_that_reach_a_branch_are_worked_out() {
    // Each of the 16 terms is 1 × 2.
    let factors =
        "v_mov_b32 v4, 0x3c003c00\nv_mov_b32 v5, v4\nv_mov_b32 v6, 0x40004000\nv_mov_b32 v7, v6";
    let product = format!("{factors}\nv_mfma_f32_16x16x16_f16 v[8:11], v[4:5], v[6:7], 0\n");
    let whole = format!("{product}v_cvt_u32_f32 v8, v8\n");
    let [store, load] =
        ["global_store_dwordx2 v1, v[8:9], s[0:1]", "global_load_dword v2, v1, s[0:1]"];
    let add_one = "v_mov_b32 v3, 1\nglobal_atomic_add v12, v1, v3, s[0:1] sc0";
    for (setup, expected) in [
        ("v_mov_b32 v3, 0x4500\nv_cvt_u16_f16 v2, v3".to_owned(), 5),
        (format!("{whole}v_mov_b32 v2, v8"), 32),
        (format!("{whole}v_accvgpr_write_b32 a0, v8\nv_accvgpr_read_b32 v2, a0"), 32),
        (format!("{whole}ds_write_b128 v1, v[8:11]\nds_read_b32 v2, v1"), 32),
        (
            format!(
                "{whole}ds_write_b32 v1, v8 offset:8\nds_read2_b32 v[12:13], v1 offset1:2\nv_mov_b32 v2, v13"
            ),
            32,
        ),
        (format!("{whole}{store}\n{load}"), 32),
        (format!("v_mov_b32 v8, 7\n{store}\nglobal_load_dwordx2 v[2:3], v1, s[0:1]"), 7),
        // Writing some lanes, or half of each, leaves the rest as it was.
        (
            format!(
                "{whole}s_mov_b64 exec, -2\nv_mov_b32 v8, 3\ns_mov_b64 exec, -1\nv_mov_b32 v2, v8"
            ),
            32,
        ),
        (
            format!(
                "{whole}v_mov_b32_sdwa v8, v0 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE\nv_mov_b32 v2, v8"
            ),
            32,
        ),
        (
            format!(
                "{whole}v_mov_b32 v2, 3\nv_cmpx_eq_u32 vcc, 32, v8\nv_mov_b32 v2, 9\ns_mov_b64 exec, -1"
            ),
            9,
        ),
        // The run that is stopped leaves no trace in memory.
        (format!("{add_one}\n{whole}v_add_u32 v2, v8, v12"), 32),
    ] {
        assert_eq!(trips(&setup), expected, "{setup}");
    }
}

#[test]
fn data_that_reach_an_address_are_worked_out() {
    let conflicts = |setup: &str| {
        let body = format!("{setup}\nds_read_b128 v[4:7], v2\n{MFMA}");
        time("gfx942", 1, &body).profile.conflict_cycles
    };
    let through_memory = "v_lshlrev_b32 v8, 7, v0\nglobal_store_dwordx2 v1, v[8:9], s[0:1]\nglobal_load_dwordx2 v[2:3], v1, s[0:1]";
    let through_halves = "v_cvt_f16_u16 v2, v0\nv_cvt_u16_f16 v2, v2\nv_lshlrev_b32 v2, 7, v2";
    assert_eq!([through_memory, through_halves].map(conflicts), [56.0; 2]);
}

#[test]
fn a_vector_counter_moves_on_through_a_skipped_loop() {
    let counting = repeat(1000, "v_add_u32 v2, -1, v2\n");
    // This loop's own count cannot be moved on, so the attempt must be taken back.
    let hidden =
        "v_bfrev_b32 v3, v3\nv_readfirstlane_b32 s4, v3\ns_sub_u32 s4, s4, 1\nv_bfrev_b32 v3, s4";
    let whole = format!(
        "v_bfrev_b32 v3, 1000\ntop:\nv_add_u32 v2, -1, v2\n{hidden}\ns_cmp_lg_u32 s4, 0\ns_cbranch_scc1 top"
    );
    for counting in [counting, whole] {
        assert_eq!(trips(&format!("v_mov_b32 v2, 1003\n{counting}")), 3, "{counting}");
    }
}
