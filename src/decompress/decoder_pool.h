/* A few unpackers, kept where they stopped. Any thread may take or leave one. */
#pragma once

#include <pthread.h>

#include "decompress/decompressor.h"

enum {
    DECODER_POOL_SLOTS = 8
};

struct decoder_pool {
    pthread_mutex_t mutex;
    struct decompressor *parked[DECODER_POOL_SLOTS];
    size_t next_evicted;
};

void decoder_pool_start(struct decoder_pool *decoder_pool);

/* One that reaches `offset` of the object by going forward, or NULL. */
struct decompressor *decoder_pool_take(struct decoder_pool *decoder_pool, uint32_t object,
                                       uint64_t offset);

/* Takes the unpacker, and frees another if there is no room. */
void decoder_pool_leave(struct decoder_pool *decoder_pool, struct decompressor *decompressor);

/* Frees those of the object, or with INDEX_NONE all of them. */
void decoder_pool_drop(struct decoder_pool *decoder_pool, uint32_t object);
