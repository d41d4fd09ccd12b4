/* How a record's content lies in the cache's file: in chunks, each an XXH3 and then up to
 * CHUNK_CONTENT_SIZE bytes of content. The hash is bound to the record's key and the chunk's
 * number, so bytes that are damaged, misplaced or since overwritten never pass, and a reader needs
 * no lock. Direct clients read this too. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CHUNK_STORED_SIZE = 2048,
    CHUNK_CONTENT_SIZE = CHUNK_STORED_SIZE - sizeof(uint64_t),
};

/* A part of a record's content. */
struct chunk_range {
    uint64_t key;
    uint32_t record_size;
    uint32_t skipped;
    uint32_t size;
};

static inline uint32_t chunks_stored_size(uint32_t content_size)
{
    return content_size + (content_size + CHUNK_CONTENT_SIZE - 1) / CHUNK_CONTENT_SIZE *
                              (uint32_t)sizeof(uint64_t);
}

/* Where in the stored record the chunks that hold `range` start, and how many bytes they take. */
static inline uint32_t chunks_start(const struct chunk_range *range)
{
    return range->skipped / CHUNK_CONTENT_SIZE * CHUNK_STORED_SIZE;
}

static inline uint32_t chunks_span(const struct chunk_range *range)
{
    uint32_t end = (range->skipped + range->size + CHUNK_CONTENT_SIZE - 1) / CHUNK_CONTENT_SIZE *
                   CHUNK_STORED_SIZE;
    uint32_t stored = chunks_stored_size(range->record_size);
    return (end < stored ? end : stored) - chunks_start(range);
}

/* Writes chunks_stored_size(size) bytes. */
void chunks_encode(uint64_t key, const char *content, uint32_t size, char *stored);

/* Copies `range` out of `chunks`, which starts at chunks_start, and returns whether its checksums
 * held. It checks its own copy, so `chunks` may be a mapping that changes meanwhile. */
bool chunks_decode(const struct chunk_range *range, const char *chunks, char *destination);

/* The same, while the processor fetches the stored chunk at `later`, unless that is NULL. */
bool chunks_decode_ahead(const struct chunk_range *range, const char *chunks, char *destination,
                         const char *later);
