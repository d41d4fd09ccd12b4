/* How a record's content lies in the cache's file: in leaves, each an XXH3 and then its share. The
 * hash is bound to the record's key and the leaf's number, so bytes that are damaged, misplaced or
 * since overwritten never pass, and a reader needs no lock. Direct clients read this too. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LEAF_SIZE = 2048,
    LEAF_CONTENT = LEAF_SIZE - sizeof(uint64_t),
};

/* A part of a record's content. */
struct leaf_range {
    uint64_t key;
    uint32_t record_size;
    uint32_t skipped;
    uint32_t size;
};

static inline uint32_t leaves_stored_size(uint32_t content_size)
{
    return content_size +
           (content_size + LEAF_CONTENT - 1) / LEAF_CONTENT * (uint32_t)sizeof(uint64_t);
}

/* Where in the stored record the leaves that hold `range` start, and how many bytes they take. */
static inline uint32_t leaves_start(const struct leaf_range *range)
{
    return range->skipped / LEAF_CONTENT * LEAF_SIZE;
}

static inline uint32_t leaves_span(const struct leaf_range *range)
{
    uint32_t end = (range->skipped + range->size + LEAF_CONTENT - 1) / LEAF_CONTENT * LEAF_SIZE;
    uint32_t stored = leaves_stored_size(range->record_size);
    return (end < stored ? end : stored) - leaves_start(range);
}

/* Writes leaves_stored_size(size) bytes. */
void leaves_pack(uint64_t key, const char *content, uint32_t size, char *stored);

/* Copies `range` out of `leaves`, which starts at leaves_start, and returns whether it was sound.
 * It checks its own copy, so `leaves` may be a mapping that changes meanwhile. */
bool leaves_unpack(const struct leaf_range *range, const char *leaves, char *destination);
