//! Behaviour that compiled C does not reach, with values worked out from the manuals.

use wavesim::Soffset;

use crate::{run, try_run, v2};

/// A raw gfx9 descriptor of the input's first `bytes` bytes, in `s[8:11]`.
fn descriptor(bytes: u32) -> String {
    format!("s_mov_b64 s[8:9], s[4:5] | s_mov_b32 s10, {bytes} | s_mov_b32 s11, 0x20000")
}

#[test]
fn a_dword_that_straddles_the_limit_is_lost_whole() {
    let load = |dword| {
        format!(
            "{} | buffer_load_dwordx2 v[4:5], v1, s[8:11], 0 offen | s_waitcnt vmcnt(0) | v_mov_b32 v2, {dword}",
            descriptor(14)
        )
    };
    assert_eq!(v2("gfx942", &load("v4"))[..5], [1000, 1001, 1002, 0, 0]);
    assert_eq!(v2("gfx942", &load("v5"))[..4], [1001, 1002, 0, 0]);
    let short = format!("{} | buffer_load_ushort v2, v1, s[8:11], 0 offen", descriptor(14));
    assert_eq!(v2("gfx942", &short)[3..5], [1003, 0]);
}

#[test]
fn the_scalar_offset_counts_in_one_reading_only() {
    let body = format!(
        "{} | buffer_load_dword v2, v1, s[8:11], 8 offen | s_waitcnt vmcnt(0) | global_store_dword v1, v2, s[6:7]",
        descriptor(12)
    );
    let output = |soffset| {
        try_run("gfx950", &body, [1, 4], &|launch| launch.soffset(soffset)).unwrap().clean()
    };
    assert_eq!(output(Soffset::Checked)[..4], [1002, 0, 0, 0]);
    assert_eq!(output(Soffset::Unchecked)[..4], [1002, 1003, 1004, 0]);
}

#[test]
fn accesses_may_be_unaligned() {
    // Bytes 1019 to 1022 of the input: the top of 1254, and three of 1255.
    assert_eq!(v2("gfx942", "v_mov_b32 v3, 1019 | global_load_dword v2, v3, s[4:5]")[0], 1255 << 8);
}

#[test]
fn a_load_to_lds_writes_zeros_for_lanes_out_of_range() {
    let body = format!(
        "{} | s_mov_b32 m0, 16 | s_nop 0 | buffer_load_dword v1, s[8:11], 0 offen offset:4 lds | s_waitcnt vmcnt(0) | ds_read_b32 v2, v1 offset:20",
        descriptor(12)
    );
    assert_eq!(v2("gfx942", &body)[..3], [1001, 1002, 0]);
}

#[test]
fn d16_loads_keep_the_other_half_only_without_error_correction() {
    let body = "v_mov_b32 v2, 7 | global_load_short_d16_hi v2, v1, s[4:5]";
    assert_eq!(v2("gfx90a:sramecc-", body)[1], 1001 << 16 | 7);
    assert_eq!(v2("gfx1201", body)[1], 1001 << 16 | 7);
    assert_eq!(v2("gfx942", body)[1], 1001 << 16);
}

#[test]
fn vgpr_banks_apply_to_each_operand_until_they_change() {
    let body = "v_mov_b32 v3, 5 | s_set_vgpr_msb 0x40 | v_mov_b32 v3, 70 | s_set_vgpr_msb 0x4004 | v_sub_nc_u32 v2, v3, v3 | s_set_vgpr_msb 0x400";
    assert_eq!(v2("gfx1250", body)[0] as i32, 5 - 70);
}

#[test]
fn both_halves_of_a_pair_read_before_either_writes() {
    let body = "v_mov_b32 v2, 1 | v_mov_b32 v3, 20 | v_dual_mov_b32 v3, v2 :: v_dual_add_nc_u32 v2, 100, v3";
    assert_eq!(v2("gfx1201", body)[0], 120);
}

#[test]
fn sdwa_selects_and_extends() {
    let add = |unused| {
        format!(
            "v_mov_b32 v2, 0x11223344 | v_mov_b32 v3, 0xfe0000 | v_add_u32_sdwa v2, sext(v3), v0 dst_sel:BYTE_1 dst_unused:{unused} src0_sel:BYTE_2 src1_sel:DWORD"
        )
    };
    assert_eq!(v2("gfx90a", &add("UNUSED_PAD"))[1], 0xFF00);
    assert_eq!(v2("gfx90a", &add("UNUSED_SEXT"))[1], 0xFFFF_FF00);
    assert_eq!(v2("gfx90a", &add("UNUSED_PRESERVE"))[3], 0x1122_0144);
}

#[test]
fn mode_sets_rounding_subnormals_and_saturation() {
    // 1 + 3 * 2^-11 is halfway between two halves, of which the upper is even.
    let convert = "v_cvt_f16_f32 v2, 0x3f803000";
    assert_eq!(v2("gfx942", convert)[0], 0x3C02);
    assert_eq!(
        v2("gfx942", &format!("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 2, 2), 3 | {convert}"))[0],
        0x3C01
    );
    let halve = "v_mov_b32 v2, 0x800000 | v_mul_f32 v2, 0.5, v2";
    assert_eq!(v2("gfx1201", halve)[0], 0x40_0000);
    assert_eq!(v2("gfx1201", &format!("s_denorm_mode 12 | {halve}"))[0], 0);
    let overflow = "v_mov_b32 v2, 0 | v_mov_b32 v3, 1000.0 | v_cvt_pk_fp8_f32 v2, v3, -v3";
    assert_eq!(v2("gfx950", overflow)[0], 0xFF7F);
    assert_eq!(
        v2("gfx950", &format!("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1 | {overflow}"))[0],
        0xFE7E
    );
}

#[test]
fn matrix_blocks_broadcast_and_negate() {
    // Lane l gives A and B the value l, and register 0 of lane l is row 0 of block l / 4.
    let outer = |controls| {
        format!(
            "v_cvt_f32_u32 v8, v0 | s_nop 1 | v_mfma_f32_4x4x1_16b_f32 v[2:5], v8, v8, 0 {controls}"
        )
    };
    assert_eq!(f32::from_bits(v2("gfx942", &outer(""))[21]), 20.0 * 21.0);
    assert_eq!(f32::from_bits(v2("gfx942", &outer("cbsz:4 abid:2"))[21]), 8.0 * 21.0);
    assert_eq!(f32::from_bits(v2("gfx942", &outer("blgp:3"))[21]), 20.0 * 37.0);
    // Each sum is 1 - 4 * 2 * 2 = -15, whose high dword is this.
    let double = "v_mov_b32 v20, 0 | v_mov_b32 v21, 2.0 | s_nop 1 | v_mfma_f64_16x16x4_f64 v[4:11], v[20:21], v[20:21], 1.0 neg:[1,0,0]
        s_nop 15 | s_nop 3 | v_mov_b32 v2, v7";
    assert_eq!(v2("gfx942", double)[9], 0xC02E_0000);
}

#[test]
fn integer_wmma_is_unsigned_unless_told() {
    let product = |signs| {
        format!(
            "v_mov_b32 v20, -1 | v_mov_b32 v21, -1 | v_wmma_i32_16x16x16_iu8 v[2:9], v[20:21], v[20:21], 1 {signs}"
        )
    };
    assert_eq!(v2("gfx1201", &product(""))[0], 16 * 255 * 255 + 1);
    assert_eq!(v2("gfx1201", &product("neg_lo:[1,0,0]"))[0] as i32, 1 - 16 * 255);
}

#[test]
fn stochastic_rounding_goes_up_as_often_as_the_remainder_says() {
    // Each value is a quarter of the way to the next number, and the lanes' seeds are evenly spread.
    for (target, convert, lower) in [
        ("gfx950", "v_mov_b32 v4, 0x3f800800 | v_cvt_sr_f16_f32 v2, v4, v3", 0x3C00),
        ("gfx950", "v_mov_b32 v4, 0xbf804000 | v_cvt_sr_bf16_f32 v2, v4, v3", 0xBF80),
        ("gfx950", "v_mov_b32 v4, 4.125 | v_cvt_scalef32_sr_fp8_f32 v2, v4, v3, 4.0", 0x38),
        ("gfx942", "v_mov_b32 v4, 0x39800000 | v_cvt_sr_fp8_f32 v2, v4, v3", 0),
    ] {
        let got = v2(target, &format!("v_mov_b32 v2, 0 | v_lshlrev_b32 v3, 26, v0 | {convert}"));
        let want = (0..64).map(|lane| lower + u32::from(lane >= 48));
        assert_eq!(got[..64], want.collect::<Vec<_>>(), "{convert}");
    }
    let halves =
        "v_mov_b32 v3, 0xbfffc000 | v_mov_b32 v4, 0x3f804000 | v_cvt_sr_pk_bf16_f32 v2, v4, v4, v3";
    assert_eq!(v2("gfx1250", halves)[0], 0x3F80_3F81);
}

#[test]
fn a_block_scale_comes_from_the_lane_and_byte_selected() {
    // Every element is 1, and byte b of lane l scales by 2^(l + 32b - 127).
    let exponents = |source: &str, select: u32| {
        let body = format!(
            "v_mov_b32 v4, 0x38383838 | v_mov_b32 v5, v4 | v_mov_b32 v6, 0x22222222
            v_mul_lo_u32 v3, v0, 0x01010101 | v_add_nc_u32 v3, 0x60402000, v3
            v_cvt_scale_pk8_f32_{source}, v3 scale_sel:{select} | v_lshrrev_b32 v2, 23, v15"
        );
        let got = v2("gfx1250", &body);
        [got[5], got[21]]
    };
    assert_eq!(exponents("fp4 v[8:15], v6", 0), [5, 37]);
    assert_eq!(exponents("fp4 v[8:15], v6", 3), [85, 117]);
    assert_eq!(exponents("fp4 v[8:15], v6", 6), [37, 101]);
    assert_eq!(exponents("fp8 v[8:15], v[4:5]", 1), [21, 21]);
    assert_eq!(exponents("fp8 v[8:15], v[4:5]", 4), [37, 37]);
    assert_eq!(exponents("fp8 v[8:15], v[4:5]", 8), [5, 37]);
}

#[test]
fn sixteen_entries_are_looked_up_at_once() {
    let body = "v_mov_b32 v4, 0x01234567 | v_mov_b32 v5, 0x89abcdef | v_mov_b32 v6, 0xf0008421 | v_mov_b32 v7, 0
        v_perm_pk16_b4_u4 v[2:3], v4, v5, v[6:7]";
    assert_eq!(v2("gfx1250", body)[0], 0x0FFF_7BDE);
}

#[test]
fn the_first_segment_of_two_over_pi_is_its_double_rounded_down() {
    let dword = |result| {
        u64::from(
            v2("gfx942", &format!("v_trig_preop_f64 v[4:5], 1.0, 0 | v_mov_b32 v2, {result}"))[0],
        )
    };
    // The nearest double is above it, by 3.9e-17.
    assert_eq!(
        f64::from_bits(dword("v5") << 32 | dword("v4")),
        std::f64::consts::FRAC_2_PI.next_down()
    );
}

/// A tensor descriptor in `s[8:19]`: a tile of 3 rows of 4 dwords, over a tensor at `base` that has 2
/// rows of 3, 10 apart.
fn tile(base: &str, control: u32) -> String {
    format!(
        "s_mov_b64 s[8:9], 1 | s_mov_b64 s[10:11], {base} | s_bitset1_b32 s11, 31
        s_mov_b32 s12, {} | s_mov_b32 s13, 0x30000 | s_mov_b32 s14, 0x20000 | s_mov_b32 s15, 0x40000
        s_mov_b32 s16, 3 | s_mov_b32 s17, 10 | s_mov_b64 s[18:19], 0",
        2 << 16 | control
    )
}

#[test]
fn a_tensor_move_pads_its_rows_and_keeps_within_the_tensor() {
    let fill = "v_mov_b32 v2, 7 | ds_store_b32 v1, v2 | s_wait_dscnt 0";
    // One dword of padding after every four.
    let load = format!(
        "{fill} | {} | tensor_load_to_lds s[8:11], s[12:19]",
        tile("s[4:5]", 1 << 20 | 1 << 22)
    );
    assert_eq!(
        v2("gfx1250", &format!("{load} | s_wait_tensorcnt 0 | ds_load_b32 v2, v1"))[..15],
        [1000, 1001, 1002, 0, 7, 1010, 1011, 1012, 0, 7, 0, 0, 0, 0, 7]
    );
    let early = run("gfx1250", &format!("{load} | ds_load_b32 v2, v1"), 32);
    assert_eq!(early.kinds(), [wavesim::FindingKind::PendingLds]);
    let store = format!(
        "ds_store_b32 v1, v0 | s_wait_dscnt 0 | {} | tensor_store_from_lds s[8:11], s[12:19]",
        tile("s[6:7]", 0)
    );
    let stored = run("gfx1250", &store, 32).clean();
    assert_eq!(
        (&stored[..4], &stored[10..14], stored[20]),
        (&[0, 1, 2, 0][..], &[4, 5, 6, 0][..], 0)
    );
}

#[test]
fn halves_of_registers_move_alone() {
    let body = "v_mov_b32 v2, 0x11112222 | v_mov_b32 v3, 0x33334444 | v_mov_b16 v2.h, v3.l";
    assert_eq!(v2("gfx1250", body)[0], 0x4444_2222);
    assert_eq!(v2("gfx1201", &format!("{body} | v_swap_b16 v2.l, v3.h"))[0], 0x4444_3333);
}

#[test]
fn on_gfx1250_a_far_lds_address_switches_its_lane_off() {
    let kinds = |address: &str| {
        let body = format!(
            "v_mov_b32 v2, {address} | v_mov_b32 v3, 4096 | ds_store_b32 v2, v0
            global_load_async_to_lds_b32 v2, v3, s[4:5]"
        );
        run("gfx1250", &body, 32).kinds()
    };
    assert_eq!(kinds("0x7fffffff"), []);
    assert_eq!(kinds("-4"), [wavesim::FindingKind::OutOfBounds; 2]);
}

#[test]
fn scalar_packs_pick_either_half_of_each_source() {
    for (halves, packed) in
        [("ll", 0x4444_2222), ("lh", 0x3333_2222), ("hl", 0x4444_1111), ("hh", 0x3333_1111)]
    {
        let body = format!(
            "s_mov_b32 s8, 0x11112222 | s_pack_{halves}_b32_b16 s8, s8, 0x33334444 | v_mov_b32 v2, s8"
        );
        assert_eq!(v2("gfx1201", &body)[0], packed, "{halves}");
    }
}

#[test]
fn quadmask_reads_all_of_a_literal() {
    assert_eq!(v2("gfx942", "s_quadmask_b32 s8, 0x10200004 | v_mov_b32 v2, s8")[0], 0b1010_0001);
}

#[test]
fn permlane64_does_nothing_in_a_wave_of_32() {
    assert_eq!(v2("gfx1201", "v_mov_b32 v2, 7 | v_permlane64_b32 v2, v0")[..32], [7; 32]);
}

#[test]
fn transposing_lds_reads_of_gfx1250_ignore_exec() {
    // Lane 1's first dword is element 1 of lanes 0 and 1.
    let body =
        "v_lshlrev_b32 v3, 4, v0 | v_lshlrev_b32 v4, 16, v0 | v_mov_b64 v[6:7], 0 | v_mov_b32 v5, 0
        ds_store_b128 v3, v[4:7] | s_mov_b32 exec_lo, 1
        ds_load_tr16_b128 v[4:7], v3 | s_mov_b32 exec_lo, -1 | s_wait_dscnt 0 | v_mov_b32 v2, v4";
    assert_eq!(v2("gfx1250", body)[1], 1 << 16);
}

#[test]
fn vector_instructions_are_passed_over_while_vskip_is_set() {
    let body = "v_mov_b32 v2, 1 | s_mov_b32 s8, 4 | s_setvskip s8, 2 | v_mov_b32 v2, 20 | s_mov_b32 s8, 300
        global_load_dword v2, v1, s[4:5] | s_setvskip 4, 0 | v_add_u32 v2, s8, v2";
    assert_eq!(v2("gfx942", body)[0], 301);
}

#[test]
fn scalar_stores_and_atomics_reach_memory() {
    let body = "s_mov_b32 s8, 5 | s_mov_b32 s9, 6 | s_store_dwordx2 s[8:9], s[6:7], 0 | s_dcache_wb | s_waitcnt lgkmcnt(0)
        s_mov_b32 s10, 9 | s_atomic_dec s10, s[6:7], 0 glc | s_atomic_add s8, s[6:7], 4 | s_mov_b32 s11, s8
        s_waitcnt lgkmcnt(0) | s_store_dwordx2 s[10:11], s[6:7], 8 | s_dcache_wb";
    assert_eq!(run("gfx942", body, 1).clean()[..4], [4, 11, 5, 5]);
    let early = body.replace("s_mov_b32 s11, s8", "s_mov_b32 s11, s10");
    assert_eq!(run("gfx942", &early, 1).kinds(), [wavesim::FindingKind::PendingRegister]);
}
