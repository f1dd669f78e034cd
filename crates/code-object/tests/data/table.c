// table.hipfb is this kernel from clang 22 at -O2, for gfx942, gfx1201 and gfx1250, bundled by
// `clang-offload-bundler --compress`.
static const int table[4] = {20, 300, 4000, 50000};
static __attribute__((noinline)) int pick(int i) { return table[i & 3] + 1; }
__attribute__((amdgpu_kernel)) void k(__attribute__((address_space(1))) int *out) {
  int i = __builtin_amdgcn_workitem_id_x();
  out[i] = pick(i);
}
