/* Copies many pieces of memory that are far apart. Such copies wait on memory, not on the
 * processor. Several in step keep as many streams of cache misses in flight, and can take
 * half the time of one memcpy after another. A zeroed struct is ready for use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MULTICOPY_LANES = 8,
    MULTICOPY_STEP = 16 * 1024,
};

struct multicopy {
    /* For more than the processor's own cache holds: the destination is written straight to memory,
     * which saves reading it first. */
    bool bypasses_caches;
    size_t count;
    struct lane {
        const char *from;
        char *to;
        size_t size;
    } lanes[MULTICOPY_LANES];
};

/* Takes up to MULTICOPY_STEP bytes, and returns whether that filled the lanes, which are then
 * copied. */
bool multicopy_step(struct multicopy *multicopy, const char *from, char *to, size_t size);

/* The bytes are in place by the next flush at the latest. */
void multicopy_add(struct multicopy *multicopy, const char *from, char *to, size_t size);
void multicopy_flush(struct multicopy *multicopy);
