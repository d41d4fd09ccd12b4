/* XXH3. Its values are stored in indexes, so the function never changes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"

uint64_t hash_bytes(const void *data, size_t size);

/* Continues a hash over data that arrives in pieces; the result depends on where they split. */
uint64_t hash_chain(uint64_t previous, const void *data, size_t size);

struct wide_hash {
    uint64_t low;
    uint64_t high;
};

struct wide_hash hash_wide(const void *data, size_t size);

static inline bool wide_hash_equal(struct wide_hash left, struct wide_hash right)
{
    return left.low == right.low && left.high == right.high;
}

/* hash_bytes for data that arrives in pieces, wherever they split. NULL when memory runs out. */
struct hash_stream *hash_stream_create(void);
void hash_stream_free(struct hash_stream *stream);
DEFINE_CLEANUP(struct hash_stream, hash_stream_free)
void hash_stream_add(struct hash_stream *stream, const void *data, size_t size);
uint64_t hash_stream_value(const struct hash_stream *stream);
