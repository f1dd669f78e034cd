// The rarer operand and modifier forms of gfx9.
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
    s_waitcnt 0
    s_waitcnt vmcnt(40), expcnt(1) lgkmcnt_sat(99)
    s_getreg_b32 s0, hwreg(HW_REG_XCC_ID, 0, 4)
    s_setreg_b32 hwreg(1), s0
    s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 4), 0xf
    s_sendmsg sendmsg(MSG_INTERRUPT)
    s_sendmsg sendmsg(MSG_GS, GS_OP_EMIT, 1)
    s_set_gpr_idx_on s0, gpr_idx(SRC0,DST)
    s_set_gpr_idx_off
    s_mov_b64 [s2,s3], exec
    s_mov_b64 s[2:3], src_shared_base
    s_mov_b32 ttmp4, scc
    s_mov_b32 m0, -0x11
    s_mov_b32 s0, 'a' + 0b101 + 017 + 0XfF
    s_mov_b32 s0, 1 + 2 & 3 - (7 > 2) + !0 + ~5 % 4
    s_mov_b32 s0, lit(1)
    s_movk_i32 s0, -2
    s_load_dword s0, s[0:1], s2 offset:16 glc
    v_mov_b32 v0, -1.5e3
    v_mov_b32 v0, 0.15915494
    v_mov_b32 v[1], .5
    v_add_f32_e64 v0, neg(1.0), abs(v2) clamp mul:4
    v_add_f32_e64 v0, -|2.0|, -abs(v2) div:2
    v_add_f64 v[0:1], -v[2:3], 4.0
    v_cmp_lt_f32 vcc, v0, v1
    v_cmp_lt_f32_e32 v0, v1
    v_cndmask_b32 v0, v1, v2
    v_add_u32_sdwa v0, sext(v1), v2 dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE src0_sel:WORD_1
    v_mov_b32_dpp v0, v1 quad_perm:[3,2,0,1] row_mask:0xa bank_mask:0x1 bound_ctrl:0
    v_mov_b32 v0, v1 row_half_mirror
    v_mov_b32_dpp v0, v1 wave_shr:1
    v_mov_b32_dpp v0, v1 row_bcast:31
    v_mov_b32_dpp v0, v1 row_newbcast:3
    v_pk_fma_f16 v0, v1, v2, v3 op_sel:[0,1,0] op_sel_hi:[1,0,1] neg_lo:[1,0,0] neg_hi:[0,0,1] clamp
    v_pk_add_f32 v[0:1], v[2:3], v[4:5] op_sel_hi:[1,0]
    v_fma_f16 v0, v1, v2, v3 op_sel:[1,0,0,1]
    v_mfma_f32_32x32x8f16 acc[0:15], v[0:1], a[16:17], 0 cbsz:1 abid:1 blgp:2
    v_mfma_f64_16x16x4_f64 v[0:7], v[8:9], v[10:11], v[0:7] neg:[1,0,1]
    v_accvgpr_mov_b32 a16, a17
    ds_swizzle_b32 v0, v1 offset:swizzle(QUAD_PERM, 0, 3, 1, 2)
    ds_swizzle_b32 v0, v1 offset:swizzle(BITMASK_PERM, "01pip")
    ds_swizzle_b32 v0, v1 offset:swizzle(BROADCAST, 8, 5)
    ds_swizzle_b32 v0, v1 offset:swizzle(SWAP, 16)
    ds_swizzle_b32 v0, v1 offset:swizzle(REVERSE, 4)
    ds_swizzle_b32 v0, v1 offset:swizzle(ROTATE, 1, 9)
    ds_swizzle_b32 v0, v1 offset:swizzle(FFT, 5)
    ds_read2_b64 v[0:3], v4 offset0:1 offset1:255
    global_load_dword v0, v[2:3], off offset:-4096 sc0 nosc1 nt
    global_atomic_add v0, v1, v2, s[0:1] sc0
    global_atomic_add v1, v2, s[0:1]
    buffer_load_dword v0, s[0:3], s4 offen offset:4 sc1 lds
    buffer_store_dwordx2 v[0:1], v[2:3], s[0:3], 0 idxen offen
    tbuffer_load_format_x v0, off, s[0:3], s4 format:[BUF_DATA_FORMAT_32,BUF_NUM_FORMAT_FLOAT]
    scratch_store_dword off, v0, s2 offset:8
    .p2align 4
    s_nop 15
    .p2align 5, , 4
    .fill 2, 4, 0xbf800002
    s_endpgm
