use gpu_arch::Processor::Gfx942;
use isa::{ControlFlowGraph, Summary};

use crate::fragment;

const NESTED: &str = "
    s_cbranch_scc0 far
outer:
    v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[0:3]
    v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[0:3]
inner:
    ds_read_b64 v[68:69], v4
    s_waitcnt lgkmcnt(0)
    v_mfma_f32_16x16x16_f16 a[60:63], v[0:1], v[2:3], a[60:63]
    s_cbranch_scc1 inner
    s_cbranch_vccz outer
exit:
    s_endpgm
far:
    s_getpc_b64 s[8:9]
after:
    s_add_u32 s8, s8, (exit-after)&4294967295
    s_setpc_b64 s[8:9]
";

#[test]
fn edges_follow_branches_and_long_jumps() {
    let graph = ControlFlowGraph::new(&fragment(Gfx942, NESTED));
    let successors: Vec<_> =
        graph.blocks().iter().map(|block| block.successors().to_vec()).collect();
    assert_eq!(successors, [&[5, 1][..], &[2], &[2, 3], &[1, 4], &[], &[6], &[4]]);
    // The jump back to `exit` closes no cycle.
    let loops: Vec<_> =
        graph.loops().into_iter().map(|found| (found.header, found.blocks, found.parent)).collect();
    assert_eq!(loops, [(2, vec![2], Some(1)), (1, vec![1, 3], None)]);
}

#[test]
fn the_summary_counts_the_innermost_matrix_loop() {
    let summary = Summary::of(&fragment(Gfx942, NESTED));
    assert_eq!(summary.main_loop.unwrap().to_string(), "1 matrix, 1 LDS read, 1 scalar, 1 wait");
    assert_eq!(
        (summary.sgprs, summary.vgprs, summary.agprs, summary.instructions.total),
        (10, 70, 64, 12)
    );
    // 72 + 64 registers fit three times into 512.
    assert_eq!(summary.occupancy.waves_per_simd, 3);
}
