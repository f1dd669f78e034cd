// The rarer operand and modifier forms of gfx12.
.amdgcn_target "amdgcn-amd-amdhsa--gfx1201"
    s_wait_loadcnt_dscnt 0x0102
    s_wait_alu 0xfffe
    s_wait_alu depctr_va_vdst(3) & depctr_vm_vsrc(0)
    s_waitcnt vmcnt(1) lgkmcnt(2)
    s_delay_alu instid0(VALU_DEP_4) | instskip(SKIP_2) | instid1(SALU_CYCLE_1)
    s_delay_alu 0x7f
    s_getreg_b32 s0, hwreg(HW_REG_MODE, 25, 1)
    s_getreg_b32 s0, hwreg(HW_REG_SHADER_CYCLES_LO)
    s_sendmsg_rtn_b64 s[0:1], sendmsg(MSG_RTN_GET_REALTIME)
    s_barrier_signal -1
    s_barrier_wait -1
    s_add_u32 s0, ttmp9, vcc_hi
    s_load_dwordx2 s[0:1], s[2:3], null th:TH_LOAD_NT scope:SCOPE_DEV
    v_cmp_eq_u32_e32 v0, v1
    v_add_co_ci_u32 v0, null, v1, v2, vcc_lo
    v_dual_mov_b32 v0, 1.0 :: v_dual_fmaak_f32 v1, v2, v3, 0x3f800000
    v_mov_b32 v0, v1 dpp8:[7,6,5,4,3,2,1,0] fi:1
    v_add_f32_e64_dpp v0, -v1, |v2| clamp row_xmask:5 row_mask:0x3 bank_mask:0xf bound_ctrl:1
    v_mov_b32_dpp v0, v1 row_share:2
    v_permlanex16_b32 v0, v1, s0, s1 op_sel:[1,0]
    v_cvt_f32_fp8_e64 v0, v1 byte_sel:2
    v_wmma_i32_16x16x16_iu8 v[0:7], v[8:9], v[10:11], v[0:7] neg_lo:[1,1,0] clamp
    v_swmmac_f32_16x16x32_f16 v[0:7], v[8:11], v[12:19], v20 index_key:1
    ds_read_b128 v[0:3], v4 offset:65535
    global_load_b32 v0, v1, s[0:1] offset:-8388608 th:TH_LOAD_BYPASS scope:SCOPE_SYS
    global_load_b32 v0, v1, s[0:1] th:TH_LOAD_LU
    global_store_b32 v[0:1], v2, off th:TH_STORE_NT_WB
    global_atomic_add_u32 v0, v1, v2, s[0:1] th:TH_ATOMIC_RETURN scope:SCOPE_DEV
    buffer_load_b32 v[0:1], v2, s[0:3], null offen tfe
    tbuffer_load_format_x v0, off, s[0:3], s4 format:[BUF_FMT_32_32_32_32_FLOAT]
    tbuffer_load_format_x v0, off, s[0:3], s4 format:[BUF_FMT_10_10_10_2_UINT]
    global_wb scope:SCOPE_SYS
    s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)
    s_endpgm
