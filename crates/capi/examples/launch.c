/* Multiplies a row by a column on a GPU, with the host's own HIP calls. */

#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "wavesmith.h"

static void check(int failed, const char *why) {
    if (failed) {
        fprintf(stderr, "%s\n", why);
        exit(1);
    }
}

static void ours(wavesmith_status status) { check(status != WAVESMITH_OK, wavesmith_last_error()); }
static void hip(hipError_t status) { check(status != hipSuccess, hipGetErrorString(status)); }

int main(void) {
    /* Generate once. */
    wavesmith_kernel *kernel;
    hipModule_t module;
    hipFunction_t function;
    ours(wavesmith_generate("arch = 'gfx942'\ntype = 'f32'", &kernel));
    hip(hipModuleLoadData(&module, wavesmith_kernel_code_object(kernel, NULL)));
    hip(hipModuleGetFunction(&function, module, wavesmith_kernel_name(kernel)));

    float host[] = {1, 2, 3, 4, 5, 6, 0}, *device;
    hip(hipMalloc((void **)&device, sizeof host));
    hip(hipMemcpy(device, host, sizeof host, hipMemcpyHostToDevice));

    /* Pack for each launch. */
    wavesmith_value values[] = {
        wavesmith_int("m", 1), wavesmith_int("n", 1), wavesmith_int("k", 3), wavesmith_float("alpha", 0.5),
        wavesmith_pointer("a", device), wavesmith_pointer("b", device + 3), wavesmith_pointer("d", device + 6),
    };
    char kernarg[512];
    size_t size = wavesmith_kernel_kernarg_size(kernel);
    wavesmith_launch l;
    ours(wavesmith_kernel_pack(kernel, values, sizeof values / sizeof *values, kernarg, sizeof kernarg, &l));
    void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, kernarg, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     HIP_LAUNCH_PARAM_END};
    if (l.grid[0] && l.grid[1] && l.grid[2])
        hip(hipModuleLaunchKernel(function, l.grid[0], l.grid[1], l.grid[2], l.workgroup[0], l.workgroup[1],
                                  l.workgroup[2], 0, NULL, NULL, extra));

    hip(hipMemcpy(host, device, sizeof host, hipMemcpyDeviceToHost));
    printf("%g\n", host[6]);
    wavesmith_kernel_free(kernel);
    return 0;
}
