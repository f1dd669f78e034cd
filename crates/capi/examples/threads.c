/* Generates kernels and packs their arguments from several threads, with every call checked.
 *
 *     cc threads.c -I ../include -L TARGET_DIR -lwavesmith_capi -pthread
 *
 * With -DFORGET_TO_FREE it leaks, which shows that a leak checker is at work. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wavesmith.h"

#define THREADS 4
#define COUNT(array) (sizeof(array) / sizeof(array)[0])
#define CHECK(condition)                                                                      \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, wavesmith_last_error()); \
            exit(1);                                                                          \
        }                                                                                     \
    } while (0)

static const char SPEC[] = "arch = 'gfx942'\n"
                           "type = 'f16'\n"
                           "tile = '64x64x32'\n"
                           "waves = 4\n"
                           "split_k = 2\n"
                           "name = 'hgemm'\n";

static int contains(const unsigned char *bytes, size_t size, const void *part, size_t length) {
    for (size_t at = 0; at + length <= size; at += length)
        if (memcmp(bytes + at, part, length) == 0) return 1;
    return 0;
}

/* What a host does before each launch. The pointers stand for device memory. */
static void prepare_launch(const wavesmith_kernel *kernel) {
    const void *d = (const void *)(uintptr_t)0x7f0000300000;
    const float alpha = 1.5f;
    wavesmith_value values[16] = {
        wavesmith_int("m", 200),
        wavesmith_int("n", 100),
        wavesmith_int("k", 512),
        wavesmith_float("alpha", alpha),
        wavesmith_pointer("a", (const void *)(uintptr_t)0x7f0000100000),
        wavesmith_pointer("b", (const void *)(uintptr_t)0x7f0000200000),
        wavesmith_pointer("d", d),
    };
    size_t count = 7, workspaces = wavesmith_kernel_workspace_count(kernel);
    CHECK(workspaces > 0 && count + workspaces <= COUNT(values));
    for (size_t index = 0; index < workspaces; index++) {
        wavesmith_workspace workspace;
        CHECK(wavesmith_kernel_workspace(kernel, index, values, count, &workspace) == WAVESMITH_OK);
        CHECK(workspace.bytes > 0);
        values[count++] = wavesmith_pointer(workspace.parameter, (const char *)d + (index + 1) * (1 << 24));
    }

    size_t size = wavesmith_kernel_kernarg_size(kernel);
    unsigned char *kernarg = (unsigned char *)malloc(size);
    wavesmith_launch launch;
    CHECK(wavesmith_kernel_pack(kernel, values, count, kernarg, size, &launch) == WAVESMITH_OK);
    CHECK(launch.grid[0] * launch.grid[1] * launch.grid[2] == 4 * 2 * 2); /* tiles, and halves of K */
    CHECK(launch.workgroup[0] * launch.workgroup[1] * launch.workgroup[2] == 4 * 64);
    CHECK(contains(kernarg, size, &d, sizeof d) && contains(kernarg, size, &alpha, sizeof alpha));

    CHECK(wavesmith_kernel_pack(kernel, values, count, kernarg, size - 1, &launch) == WAVESMITH_BAD_CALL);
    CHECK(wavesmith_kernel_pack(kernel, values + 1, count - 1, kernarg, size, &launch) == WAVESMITH_BAD_VALUES);
    CHECK(strstr(wavesmith_last_error(), "`m`"));
    free(kernarg);
}

static void *work(void *shared) {
    wavesmith_kernel *own;
    CHECK(wavesmith_generate("tyle = '64x64x32'", &own) == WAVESMITH_BAD_SPEC && !own);
    CHECK(strstr(wavesmith_last_error(), "tyle"));

    /* A kernel's manifest regenerates it, to the byte. */
    const wavesmith_kernel *first = (const wavesmith_kernel *)shared;
    CHECK(wavesmith_generate(wavesmith_kernel_manifest(first), &own) == WAVESMITH_OK);
    size_t size, first_size;
    const void *code = wavesmith_kernel_code_object(own, &size);
    const void *first_code = wavesmith_kernel_code_object(first, &first_size);
    CHECK(size == first_size && memcmp(code, first_code, size) == 0 && memcmp(code, "\177ELF", 4) == 0);

    prepare_launch(own);
    prepare_launch(first);
#ifndef FORGET_TO_FREE
    wavesmith_kernel_free(own);
#endif
    return NULL;
}

int main(void) {
    wavesmith_kernel *shared;
    CHECK(wavesmith_generate(SPEC, &shared) == WAVESMITH_OK);
    CHECK(strcmp(wavesmith_kernel_name(shared), "hgemm") == 0);

    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, work, shared) == 0);
    for (size_t i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);

    CHECK(*wavesmith_last_error() == '\0'); /* the other threads' failures are their own */
    wavesmith_kernel_free(shared);
    printf("wavesmith %s: %d threads agree\n", wavesmith_version(), THREADS);
    return 0;
}
