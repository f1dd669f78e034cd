/* Names the best kernel of a library for one size: select LIBRARY_DIR M N K */

#include <stdio.h>
#include <stdlib.h>

#include "wavesmith.h"

static void ours(wavesmith_status status) {
    if (status == WAVESMITH_OK) return;
    fprintf(stderr, "%s\n", wavesmith_last_error());
    exit(2);
}

int main(int count, char **words) {
    if (count != 5) return 2;
    const char *folder = words[1];
    int64_t m = atoll(words[2]), n = atoll(words[3]), k = atoll(words[4]);

    wavesmith_library *library;
    size_t index;
    ours(wavesmith_library_open(folder, &library));
    ours(wavesmith_library_select(library, m, n, k, 1, &index));
    const wavesmith_kernel *kernel = wavesmith_library_kernel(library, index);

    puts(wavesmith_kernel_name(kernel));
    wavesmith_library_free(library);
    return 0;
}
