// y[i] += x[i] * factor
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
axpy:
    s_load_dwordx4 s[4:7], s[0:1], 0
    s_load_dword s8, s[0:1], 16
    v_lshlrev_b32 v0, 2, v0
    s_waitcnt lgkmcnt(0)
    global_load_dword v1, v0, s[4:5]
    global_load_dword v2, v0, s[6:7]
    s_waitcnt vmcnt(0)
    v_fmac_f32 v2, s8, v1
    global_store_dword v0, v2, s[6:7]
    s_endpgm
.amdhsa_kernel axpy
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_next_free_vgpr 4
    .amdhsa_next_free_sgpr 9
    .amdhsa_accum_offset 4
.end_amdhsa_kernel
