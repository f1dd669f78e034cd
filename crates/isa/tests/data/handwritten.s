# Two kernels as a person writes them, with most of what the assembler offers.
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"

.set vData, 4               // the first data register
.equ sBase, 8               ; a buffer descriptor
STRIDE = 4 * (2 + 2)
/* Loads one dword for each lane.
   A comment may hold anything: .endm "quote ; s_endpgm */
.macro LOAD index:req, step=STRIDE, flags:vararg
    buffer_load_dword v[vData + \index], v0, s[sBase:sBase+3], 0 offen offset:\index*\step \flags
.endm

.macro COUNT_DOWN register
again\@:
    s_sub_u32 \register, \register, 1
    s_cmp_lg_u32 \register, 0
    s_cbranch_scc1 again\@
.endm

.macro SUM first, last
  .if \first == \last
    .exitm
  .endif
    v_add_f32 v[vData], v[vData], v[vData + \last]
    SUM \first, (\last - 1)
.endm

.text
.globl sum_rows
.p2align 8
.type sum_rows,@function
sum_rows:
    s_load_dwordx4 s[sBase:sBase+3], s[0:1]
    s_waitcnt lgkmcnt(0)
    .set i, 0
    .rept 2
        LOAD i
        .set i, i + 1
    .endr
    LOAD 2, 32, sc0 nt
    LOAD step=8, index=3
    s_waitcnt vmcnt(0) & lgkmcnt(0)
    SUM 0 3
    .irp op, add, mul
        v_\op\()_f32 v1, -|v1|, /* inline */ 0.5
    .endr
    .irpc n, 12
        v_accvgpr_write_b32 acc\n, \n
    .endr
    .ifdef STRIDE
        .if STRIDE > 16
            v_this_is_never_read
        .elseif STRIDE == 16 && .amdgcn.gfx_generation_number == 9
            s_mov_b32 s2, 1 << 4 | 3
        .else
            .error "no stride"
        .endif
    .endif
    COUNT_DOWN s2
    COUNT_DOWN s3
1:  s_cbranch_vccz 1f
    s_branch 1b
1:  s_mov_b32 s4, 0x1234
done: s_endpgm
.size sum_rows, .-sum_rows

.rodata
.p2align 6
.amdhsa_kernel sum_rows
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_next_free_vgpr 12
    .amdhsa_next_free_sgpr .amdgcn.next_free_sgpr
    .amdhsa_accum_offset 8
.end_amdhsa_kernel

.text
.globl empty
.p2align 8
.type empty,@function
empty:
    .long 0xbf800001
    s_endpgm
.size empty, .-empty

.section .rodata,"a",@progbits
.p2align 6
.amdhsa_kernel empty
    .amdhsa_next_free_vgpr max(totalnumvgprs(empty.agprs, 1), 1)
    .amdhsa_next_free_sgpr 0
    .amdhsa_accum_offset 4
.end_amdhsa_kernel
.set empty.agprs, 2

.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: sum_rows   # a YAML comment
    .symbol: 'sum_rows.kd'
    .kernarg_segment_size: 24
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .sgpr_count: 18
    .vgpr_count: 12
    .max_flat_workgroup_size: 128
    .args:
      - { .name: rows, .offset: 0, .size: 16, .value_kind: by_value }
      - { .name: !str n, .offset: 16, .size: 4, .value_kind: by_value }
...
.end_amdgpu_metadata
