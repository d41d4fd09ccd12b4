/* Copies many pieces of memory that are far apart. Such copies wait on memory, not on the
 * processor. Several in step keep as many streams of cache misses in flight, and can take
 * half the time of one memcpy after another. A zeroed struct is ready for use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    SCATTER_LANES = 8,
    SCATTER_STEP = 16 * 1024,
};

struct scatter {
    size_t count;
    struct lane {
        const char *from;
        char *to;
        size_t size;
    } lanes[SCATTER_LANES];
};

/* Takes up to SCATTER_STEP bytes, and returns whether that filled the lanes, which are then copied.
 */
bool scatter_step(struct scatter *scatter, const char *from, char *to, size_t size);

/* The bytes are in place by the next flush at the latest. */
void scatter_add(struct scatter *scatter, const char *from, char *to, size_t size);
void scatter_flush(struct scatter *scatter);
