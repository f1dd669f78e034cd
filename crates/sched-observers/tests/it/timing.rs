//! The stalls that the timing observers predict, and the diagnostic observers' output.

use gpu_arch::Processor::{self, Gfx942, Gfx950, Gfx1201};
use isa::{AddressPattern, Instruction, InstructionStatus, ParseOptions, Program};
use sched_observers::{MemoryModel, ObserverOptions, Observers};

fn parse(processor: Processor, lines: &[&str]) -> Program {
    let module = ParseOptions::new().target(Some(processor.into())).parse(&lines.join("\n"));
    module.unwrap().programs.remove(0)
}

fn statuses(
    processor: Processor,
    tune: impl FnOnce(&mut ObserverOptions),
    instructions: Vec<Instruction>,
) -> Vec<InstructionStatus> {
    let mut options = ObserverOptions::new(processor);
    tune(&mut options);
    let mut observers = Observers::new(processor.into(), &options);
    instructions.into_iter().map(|mut next| observers.schedule(&mut next).unwrap()).collect()
}

fn stalls(
    processor: Processor,
    tune: impl FnOnce(&mut ObserverOptions),
    lines: &[&str],
) -> Vec<u32> {
    let statuses = statuses(processor, tune, parse(processor, lines).instructions);
    statuses.iter().map(|status| status.stall_cycles).collect()
}

const SALU: &str = "s_mov_b32 s9, 0";
const VALU: &str = "v_mov_b32 v99, 0";

#[test]
fn a_matrix_instruction_waits_for_the_passes_of_the_one_before() {
    // 16 and 32 clocks on CDNA3.
    let small = "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[0:3]";
    let large = "v_mfma_f32_32x32x8_f16 a[16:31], v[0:1], v[4:5], a[16:31]";
    let lines = [small, large, SALU, VALU, small];
    assert_eq!(stalls(Gfx942, |_| {}, &lines), [0, 3, 0, 0, 5]);
    let reuse = statuses(Gfx942, |_| {}, parse(Gfx942, &[small, large, large]).instructions);
    assert_eq!(reuse.iter().map(|s| s.reused_operands).collect::<Vec<_>>(), [0, 1, 2]);
}

#[test]
fn eight_bit_inputs_double_the_passes_of_f8f6f4() {
    let fp4 = "v_mfma_f32_16x16x128_f8f6f4 a[0:3], v[0:3], v[4:7], a[0:3] cbsz:4 blgp:4";
    let fp8 = "v_mfma_f32_16x16x128_f8f6f4 a[4:7], v[0:7], v[8:15], a[4:7]";
    assert_eq!(stalls(Gfx950, |_| {}, &[fp4, fp8, fp8]), [0, 3, 7]);
}

#[test]
fn rdna4_overlaps_scalar_but_not_vector_work_with_a_wmma() {
    let wmma = "v_wmma_f32_16x16x16_f16 v[0:7], v[8:11], v[12:15], v[0:7]";
    assert_eq!(stalls(Gfx1201, |_| {}, &[wmma, SALU, VALU]), [0, 0, 14]);
}

#[test]
fn coexecution_lets_only_scalars_follow_an_mfma_at_once() {
    let mfma = "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[4:7], a[0:3]";
    let lines = [mfma, VALU, mfma, SALU, VALU, VALU, mfma];
    assert_eq!(stalls(Gfx950, |options| options.coexecution = true, &lines), [0, 1, 1, 0, 0, 0, 0]);
}

#[test]
fn weighted_memory_stalls_on_a_full_queue_and_charges_for_waits() {
    let tune = |options: &mut ObserverOptions| options.lds = Some(MemoryModel::new(20, 2));
    let reads = ["ds_read_b32 v1, v0", "ds_read_b32 v2, v0", "ds_read_b32 v3, v0"];
    // The third issues when the first finishes, in slot 20, and is used in slot 40.
    assert_eq!(stalls(Gfx942, tune, &[&reads[..], &["v_mov_b32 v4, v3"]].concat()), [0, 0, 18, 19]);

    let tune =
        |options: &mut ObserverOptions| options.vector_memory = MemoryModel::new(75, 4).paced(10);
    // Each holds its wave for two slots.
    let loads = ["global_load_dword v1, v0, s[0:1]", "global_load_dword v2, v0, s[0:1]"];
    assert_eq!(stalls(Gfx942, tune, &[loads[0], loads[1], "s_waitcnt vmcnt(1)"]), [0, 8, 63]);
}

#[test]
fn the_weightless_observer_prices_bank_conflicts() {
    let stall = |stride: u32| {
        let mut code = parse(Gfx942, &["ds_read_b32 v1, v0", "v_mov_b32 v2, v1"]).instructions;
        let pattern = AddressPattern::new((0..64).map(|lane| stride * lane));
        code[0] = code[0].clone().with_modelled_addresses(pattern, 0);
        statuses(Gfx942, |_| {}, code)[1].stall_cycles
    };
    // A broadcast is as quick as adjacent dwords. In one bank, 64 lanes take 64 clocks and not 4.
    assert_eq!([0, 4, 128].map(stall), [12, 12, 12 + 15]);
}

#[test]
fn the_liveness_grid_carries_reads_round_a_loop() {
    let lines = [
        "v_mov_b32 v0, 1",
        "top:",
        "v_mov_b32 v1, v0",
        "v_not_b32 v1, v1",
        "s_cbranch_scc1 top",
        "s_endpgm",
    ];
    let program = parse(Gfx942, &lines);
    let mut options = ObserverOptions::new(Gfx942);
    options.diagnostics = true;
    let mut observers = Observers::new(Gfx942.into(), &options);
    for mut instruction in program.instructions {
        observers.schedule(&mut instruction).unwrap();
    }
    let grid = observers.liveness().unwrap().grid(&program.labels);
    let columns: Vec<_> = grid.lines().map(|line| line.split('|').nth(1).unwrap()).collect();
    assert_eq!(columns, ["^ ", ": ", "v^", ":x", ": ", "  "]);
    let listing = observers.listing().unwrap().text(&program.labels);
    assert!(listing.lines().zip(lines).all(|(listed, line)| listed.starts_with(line)), "{listing}");
}
