/* A reader's buffer, which takes one range of a longer stream that is produced piece by piece. */
#pragma once

#include <string.h>

#include "base/number.h"
#include "base/slice.h"

struct out_range {
    char *data;
    uint64_t start;
    uint64_t end;
};

/* The part of the stream's [offset, offset + size) that falls in the range. */
struct overlap {
    uint64_t skipped; /* bytes of the piece before the range */
    size_t size;
    char *data;
};

static inline struct overlap out_range_overlap(const struct out_range *range, uint64_t offset,
                                               uint64_t size)
{
    uint64_t start = MAX(offset, range->start);
    uint64_t end = MIN(offset + size, range->end);
    if (start >= end)
        return (struct overlap){0};
    return (struct overlap){start - offset, end - start,
                            range->data ? range->data + (start - range->start) : NULL};
}

static inline void out_range_put(const struct out_range *range, uint64_t offset, const void *piece,
                                 size_t size)
{
    struct overlap overlap = out_range_overlap(range, offset, size);
    if (overlap.data)
        memcpy(overlap.data, (const char *)piece + overlap.skipped, overlap.size);
}

static inline void out_range_zero(const struct out_range *range, uint64_t offset, uint64_t size)
{
    struct overlap overlap = out_range_overlap(range, offset, size);
    if (overlap.data)
        memset(overlap.data, 0, overlap.size);
}

/* Reads `content` as a file would be read. Returns the count. */
static inline size_t out_range_read(struct slice content, char *data, size_t size, uint64_t offset)
{
    struct out_range range = {data, offset, offset + size};
    out_range_put(&range, 0, content.data, content.size);
    return out_range_overlap(&range, 0, content.size).size;
}
