/* An array that may outgrow memory. It is appended through a small buffer to a scratch file, and
 * can then be mapped whole. A full disk fails an append; it never faults the mapping. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

struct tmp_array {
    int fd;
    uint64_t size;
    struct buffer pending; /* the last bytes, not yet in the file */
    char *data;            /* set by tmp_array_map */
};

int tmp_array_open(struct tmp_array *array, const char *directory);

/* Also takes a zeroed struct that was never opened. */
void tmp_array_close(struct tmp_array *array);

int tmp_array_append(struct tmp_array *array, const void *data, size_t size);

/* Replaces bytes that were appended in one call. */
int tmp_array_overwrite(struct tmp_array *array, uint64_t offset, const void *data, size_t size);

/* Ends appending, and makes `data` readable and writable. It stays NULL for an empty array. */
int tmp_array_map(struct tmp_array *array);

/* Appends `size` zeroes first. */
int tmp_array_map_zeroes(struct tmp_array *array, uint64_t size);
