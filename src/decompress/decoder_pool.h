/* A few decompressors, kept where they stopped. Any thread may take one or put one back. */
#pragma once

#include <pthread.h>

#include "decompress/decompressor.h"

enum {
    DECODER_POOL_SLOTS = 8
};

struct decoder_pool {
    pthread_mutex_t mutex;
    struct decompressor *idle[DECODER_POOL_SLOTS];
    size_t next_evicted;
};

void decoder_pool_start(struct decoder_pool *pool);

/* One that reaches `offset` of the object by going forward, or NULL. */
struct decompressor *decoder_pool_take(struct decoder_pool *pool, uint32_t object, uint64_t offset);

/* Takes the decompressor, and frees another if there is no room. */
void decoder_pool_put(struct decoder_pool *pool, struct decompressor *decompressor);

/* Frees those of the object, or with INDEX_NONE all of them. */
void decoder_pool_drop(struct decoder_pool *pool, uint32_t object);
