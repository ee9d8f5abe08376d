/* The allocator of support.ll with no padding and no reuse, so that every stale or stray access
   meets one of AddressSanitizer's guards. */
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void finchlite_release(void *data) { free(data); }

void *finchlite_reserve(void *old, int64_t bytes, int64_t keep) {
    void *data = NULL;
    if (bytes < 0 || posix_memalign(&data, 64, bytes)) data = NULL;
    if (data && old && keep) {
        size_t had = malloc_usable_size(old);
        memcpy(data, old, had < (size_t)bytes ? had : (size_t)bytes);
    }
    free(old);
    return data;
}
