use ldsmodel::{Error, Evidence, Lds, lane_addresses};

use crate::{cost, lds, op};

/// `SQ_LDS_BANK_CONFLICT` per 64 reads on an MI300X, from nod-ai/amd-shark-ai, docs/empirical-lds.
#[test]
fn conflict_counters_of_strided_reads_on_gfx942() {
    for (opcode, stride, counter) in [
        ("ds_read_b32", 4, 0),
        ("ds_read_b32", 8, 128),
        ("ds_read_b32", 512, 3968),
        ("ds_read_b64", 32, 768),
        ("ds_read_b64", 256, 3840),
        ("ds_read_b128", 16, 0),
        ("ds_read_b128", 64, 1536),
        ("ds_read_b128", 128, 3584),
    ] {
        let cost = cost("gfx942", opcode, &format!("{stride}*l"));
        assert_eq!(64 * cost.conflict_cycles, counter, "{opcode} at stride {stride}");
        assert_eq!(cost.evidence, Evidence::Measured);
    }
}

/// Thread-trace intervals from ROCm/gfx950-gluon-tutorials, experiments/lds_throughput_validation.
#[test]
fn read_intervals_of_padded_fragments_on_gfx950() {
    for (pad, one, four) in [(16, 8, 32), (64, 8, 32), (128, 16, 64), (256, 32, 128), (4, 64, 256)]
    {
        let cost = cost("gfx950", "ds_read_b128", &format!("(1024+{pad})*(l&15) + 32*(l>>4)"));
        let interval = |waves| lds("gfx950").cycles_per_instruction(&vec![cost; waves]);
        assert_eq!((interval(1), interval(4)), (one, four), "padding {pad}");
        assert_eq!((cost.misaligned, cost.evidence), (pad == 4, Evidence::Measured));
    }
}

/// `SQ_LDS_IDX_ACTIVE` of a gfx942 GEMM with 32 reads to 16 writes, under two swizzles
/// (ROCm/gfx950-gluon-tutorials): 13.33 and 8.00 cycles per instruction.
#[test]
fn swizzled_gemm_counters_on_gfx942() {
    for (rows_per_step, cycles) in [(2, 640), (1, 384)] {
        let swizzled = |row, run| format!("128*{row} + 16*({run} ^ {row}/{rows_per_step}%8)");
        let read = cost("gfx942", "ds_read_b128", &swizzled("(l%16)", "l/16"));
        let write = cost("gfx942", "ds_write_b128", &swizzled("(l/8)", "l%8"));
        assert_eq!(32 * read.phase_cycles + 16 * write.phase_cycles, cycles);
    }
}

/// Lane groups from HazyResearch/HipKittens (gfx950) and nod-ai/amd-shark-ai (the others).
#[test]
fn lanes_that_collide_with_lane_zero() {
    let partners = |target, opcode| -> Vec<usize> {
        let lds = lds(target);
        let addresses = lane_addresses("256*l", 0, lds.wave_size()).unwrap();
        let pair = |lane: &usize| lds.masked_cost(op(opcode), &addresses, 1 | 1 << lane).unwrap();
        (1..addresses.len()).filter(|lane| pair(lane).conflict_cycles > 0).collect()
    };
    let crossed = [1, 2, 3, 20, 21, 22, 23];
    assert_eq!(partners("gfx942", "ds_read_b128"), crossed);
    assert_eq!(partners("gfx950", "ds_read_b96"), crossed);
    assert_eq!(partners("gfx1100", "ds_load_b128"), crossed);
    assert_eq!(partners("gfx1201", "ds_load_b128"), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(
        partners("gfx950", "ds_read_b128"),
        [1, 2, 3, 12, 13, 14, 15, 20, 21, 22, 23, 24, 25, 26, 27]
    );
    assert_eq!(partners("gfx950", "ds_write_b64"), Vec::from_iter(1..16));
}

/// Counters of an MI250, from the rocprofiler-compute manual.
#[test]
fn idle_phases_still_run() {
    let cycles = |addresses| lds("gfx90a").cost(op("ds_read_b32"), addresses).unwrap().phase_cycles;
    assert_eq!((cycles(&[0]), cycles(&[0, 128])), (2, 3));
}

/// tingqli/pyhip: stride 0 is as fast as stride 4, and stride 2048 takes half as long as 1024.
#[test]
fn broadcasts_and_lanes_beyond_the_lds_do_not_conflict() {
    assert_eq!(cost("gfx942", "ds_read_b32", "0").conflict_cycles, 0);
    assert_eq!(cost("gfx942", "ds_read_u8", "l").conflict_cycles, 0);
    assert_eq!(cost("gfx942", "ds_read_b32", "1024*l").phase_cycles, 64);
    assert_eq!(cost("gfx942", "ds_read_b32", "2048*l").phase_cycles, 33);
    assert_eq!(cost("gfx942", "ds_read2st64_b64", "0xffffffff").conflict_cycles, 0);
}

#[test]
fn pairs_are_two_accesses_unless_their_offsets_are_equal() {
    let addresses = lane_addresses("16*l", 0, 64).unwrap();
    let cycles = |op| lds("gfx942").cost(op, &addresses).unwrap().phase_cycles;
    assert_eq!(cycles(op("ds_read_b64")), 8);
    assert_eq!(cycles(op("ds_read2_b64")), 16);
    assert_eq!(cycles(op("ds_read2_b64").with_offsets(3, 3)), 8);
    // The second access starts 128 * 64 * 8 bytes on, at the end of the LDS.
    assert_eq!(cycles(op("ds_read2st64_b64").with_offsets(0, 128)), 8 + 4);
}

#[test]
fn answers_say_what_they_rest_on() {
    let evidence = |target, opcode, address| cost(target, opcode, address).evidence;
    assert_eq!(evidence("gfx950", "ds_read_b32", "4*l"), Evidence::Assumed);
    assert_eq!(evidence("gfx950", "ds_read_b64_tr_b16", "8*l"), Evidence::Documented);
    assert_eq!(evidence("gfx942", "ds_read_b128", "16*l + 4"), Evidence::Assumed);
    let wave64 = lds("gfx1201").with_wave_size(64).unwrap().ideal_cost(op("ds_load_b128"));
    assert_eq!((wave64.phase_cycles, wave64.evidence), (8, Evidence::Assumed));
}

#[test]
fn gfx12_spellings_name_the_same_operations() {
    assert_eq!(op("DS_LOAD_2ADDR_STRIDE64_B32"), op("ds_read2st64_b32"));
    assert_eq!(op("ds_store_b16_d16_hi"), op("ds_write_b16"));
    assert_eq!(op("ds_load_tr8_b64").to_string(), "ds_read_b64_tr_b8");
}

#[test]
fn bad_questions_are_refused() {
    let ask = |target, opcode, lanes| lds(target).cost(op(opcode), &vec![0; lanes]).unwrap_err();
    assert!(matches!(ask("gfx1201", "ds_load_b32", 64), Error::LaneCount { given: 64, .. }));
    assert!(matches!(ask("gfx942", "ds_read_b32", 0), Error::LaneCount { .. }));
    assert!(matches!(ask("gfx942", "ds_read_b64_tr_b16", 64), Error::Unsupported { .. }));
    assert!(matches!(ask("gfx950", "ds_load_tr16_b128", 64), Error::Unsupported { .. }));
    assert!(matches!(ask("gfx950", "ds_read_b64_tr_b16", 32), Error::PartialTranspose(64)));
    assert!(matches!("ds_read_b256".parse::<ldsmodel::Op>(), Err(Error::UnknownOpcode(_))));
    assert!(matches!("gfx803".parse::<Lds>(), Err(Error::Target(_))));
    assert!(matches!(lds("gfx942").with_wave_size(32), Err(Error::WaveSize { .. })));
}

/// The explanation counts dword by dword, and the cost by a shortcut.
#[test]
fn explanations_add_up_to_the_cost() {
    let mut random = fastrand::Rng::with_seed(3);
    let targets = ["gfx908", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"];
    let opcodes = ["read_u16", "read_b32", "read_b64", "read_b96", "write_b128", "write2_b64"];
    for _ in 0..2000 {
        let lds = lds(random.choice(targets).unwrap());
        let op = op(&format!("ds_{}", random.choice(opcodes).unwrap()));
        let (step, range) = (1 << random.u32(0..8), 1 << random.u32(0..12));
        let lanes = random.u32(1..=lds.wave_size());
        let addresses: Vec<_> = (0..lanes).map(|_| step * random.u32(0..range)).collect();
        let explanation = lds.explain(op, &addresses).unwrap();
        let total: u32 = explanation.phases.iter().map(|phase| phase.cycles()).sum();
        assert_eq!(total, explanation.cost.phase_cycles.into(), "{op} on {lds} at {addresses:?}");
    }
}

#[test]
fn text_and_picture_name_the_collision() {
    let explanation = lds("gfx942").explain(op("ds_read_b64"), &[0, 8, 128, 8]).unwrap();
    let text = explanation.to_string();
    assert!(text.contains("lanes 0-15: 2 cycles\n  banks 0-1: lanes 0, 2 collide, 2 ways\n"));
    // Two lanes by two banks in each colour, and the key.
    let cells = |colour| explanation.svg().matches(&format!(r#"fill="{colour}"/>"#)).count();
    assert_eq!((cells("#d55e00"), cells("#009e73")), (5, 5));
}
