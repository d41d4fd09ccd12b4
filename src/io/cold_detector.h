/* Whether reads have lately had to wait for a disk or a store. A miss makes it cold, and it warms
 * up again over a number of reads with no miss. Any thread may use it. A zeroed struct is warm. */
#pragma once

#include <stdatomic.h>

#include "base/number.h"

enum {
    COLD_READS = 2048,
    COLD_READ_BYTES = 64 * 1024, /* count as one more read */
};

struct cold_detector {
    _Atomic int64_t reads_left;
};

static inline bool cold_detector_is_cold(const struct cold_detector *detector)
{
    return detector->reads_left > 0;
}

/* `factor` is how many times longer than after a disk's miss it stays cold. */
static inline void cold_detector_note_miss(struct cold_detector *detector, unsigned factor)
{
    detector->reads_left = (int64_t)factor * COLD_READS;
}

/* One large call does not end a cold spell, since the next must have its chance to miss. */
static inline void cold_detector_note_reads(struct cold_detector *detector, uint64_t count,
                                            uint64_t bytes)
{
    if (cold_detector_is_cold(detector))
        detector->reads_left -= (int64_t)MIN(count + bytes / COLD_READ_BYTES, COLD_READS / 2 - 1);
}
