// Laid out as rocRoller lays out its listings.
.amdgcn_target "amdgcn-amd-amdhsa--gfx90a:sramecc+"
.set .amdgcn.next_free_vgpr, 0
.set .amdgcn.next_free_sgpr, 0
.text
.globl Scale_kernel
.p2align 8
.type Scale_kernel,@function
Scale_kernel:
// Allocated : 2 SGPRs (Pointer): s0, s1
s_load_dwordx2 s[4:5], s[0:1], 0 // Load scalar value
s_waitcnt lgkmcnt(0)// Wait Queue LGKMQueue: 1
v_lshlrev_b32 v1, 2, v0
Scale_kernel_ForLoopTop_17:

global_load_dword v2, v1, s[4:5] offset:0  // Load value
s_waitcnt vmcnt(0) lgkmcnt(0) expcnt(0)// Keep queues within max waitcnt limit
v_mul_f32 v2, 2.00000, v2
v_mfma_f32_32x32x2f32 a[0:15], v2, v2, a[0:15]  
s_cbranch_scc1 Scale_kernel_ForLoopTop_17 // Condition: Bottom (jump to top if true)
s_endpgm // End of Scale_kernel
.LScale_kernel_end:

.size Scale_kernel, .LScale_kernel_end-Scale_kernel
.rodata
.p2align 6
.amdhsa_kernel Scale_kernel
// Resource limits
  .amdhsa_next_free_vgpr 20
  .amdhsa_next_free_sgpr .amdgcn.next_free_sgpr
  .amdhsa_accum_offset 4
// Initial kernel state
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_system_sgpr_workgroup_id_x 1
.amdhsa_system_vgpr_workitem_id 0
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.version:  [ 1, 2 ]
amdhsa.kernels:
  - .name:           Scale_kernel
    .symbol:         Scale_kernel.kd
    .kernarg_segment_size: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .kernarg_segment_align: 8
    .sgpr_count:     6
    .vgpr_count:     3
    .agpr_count:     16
    .max_flat_workgroup_size: 64
    .workgroup_size: [ 64, 1, 1 ]
    .kernel_dimensions: 1
    .wavefront_size: 64
    .workitem_count:
      - type:            Multiply
        lhs:
          type:            CommandArgument
          name:            Tensor_0_size_0
    .args:
      - .name:           Tensor_0_pointer
        .size:           8
        .offset:         0
        .expression:
          type:            CommandArgument
        .variableType:
          dataType:        Float
          pointerType:     PointerGlobal
        .address_space:  global
        .actual_access:  read_only
        .value_kind:     global_buffer
...

.end_amdgpu_metadata
