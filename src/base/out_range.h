/* A reader's buffer, seen as a window onto a longer stream that is produced piece by piece. */
#pragma once

#include <string.h>

#include "base/number.h"
#include "base/slice.h"

struct out_range {
    char *data;
    uint64_t start;
    uint64_t end;
};

/* The part of the stream's [offset, offset + size) that the window covers. */
struct overlap {
    uint64_t skipped; /* bytes of the piece before the window */
    size_t size;
    char *data;
};

static inline struct overlap out_range_overlap(const struct out_range *window, uint64_t offset,
                                               uint64_t size)
{
    uint64_t start = MAX(offset, window->start);
    uint64_t end = MIN(offset + size, window->end);
    if (start >= end)
        return (struct overlap){0};
    return (struct overlap){start - offset, end - start,
                            window->data ? window->data + (start - window->start) : NULL};
}

static inline void out_range_put(const struct out_range *window, uint64_t offset, const void *piece,
                                 size_t size)
{
    struct overlap overlap = out_range_overlap(window, offset, size);
    if (overlap.data)
        memcpy(overlap.data, (const char *)piece + overlap.skipped, overlap.size);
}

static inline void out_range_zero(const struct out_range *window, uint64_t offset, uint64_t size)
{
    struct overlap overlap = out_range_overlap(window, offset, size);
    if (overlap.data)
        memset(overlap.data, 0, overlap.size);
}

/* Reads `content` as a file would be read. Returns the count. */
static inline size_t out_range_read(struct slice content, char *data, size_t size, uint64_t offset)
{
    struct out_range window = {data, offset, offset + size};
    out_range_put(&window, 0, content.data, content.size);
    return out_range_overlap(&window, 0, content.size).size;
}
