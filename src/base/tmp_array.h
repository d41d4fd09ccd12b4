/* An array that may outgrow memory. It is appended through a small buffer to a scratch file, and
 * can then be mapped whole. A full disk fails an append; it never faults the mapping. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

struct spill {
    int fd;
    uint64_t size;
    struct buffer pending; /* the last bytes, not yet in the file */
    char *data;            /* set by spill_map */
};

int spill_open(struct spill *spill, const char *directory);

/* Also takes a zeroed struct that was never opened. */
void spill_close(struct spill *spill);

int spill_append(struct spill *spill, const void *data, size_t size);

/* Replaces bytes that were appended in one call. */
int spill_overwrite(struct spill *spill, uint64_t offset, const void *data, size_t size);

/* Ends appending, and makes `data` readable and writable. It stays NULL for an empty array. */
int spill_map(struct spill *spill);

/* Appends `size` zeroes first. */
int spill_map_zeroes(struct spill *spill, uint64_t size);
