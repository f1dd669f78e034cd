//! Behaviour that compiled C does not reach, with values worked out from the manuals.

use wavesim::Soffset;

use crate::{run, try_run};

/// What each lane leaves in `v2`.
#[track_caller]
fn v2(target: &str, body: &str) -> Vec<u32> {
    let (lanes, wait) = if target.starts_with("gfx9") {
        (64, "s_waitcnt 0")
    } else {
        (32, "s_wait_loadcnt_dscnt 0")
    };
    run(
        target,
        &format!("{body} | {wait} | s_nop 15 | s_nop 3 | global_store_dword v1, v2, s[6:7]"),
        lanes,
    )
    .clean()
}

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
