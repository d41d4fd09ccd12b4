#include "decompress/decoder_pool.h"

#include "base/lock.h"

void decoder_pool_start(struct decoder_pool *pool)
{
    *pool = (struct decoder_pool){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

void decoder_pool_drop(struct decoder_pool *pool, uint32_t object)
{
    LOCKED(&pool->mutex);
    for (size_t i = 0; i < DECODER_POOL_SLOTS; i++) {
        struct decompressor **idle = &pool->idle[i];
        if (*idle && (object == INDEX_NONE || decompressor_can_reach(*idle, object, UINT64_MAX)))
            decompressor_free(TAKE(*idle));
    }
}

struct decompressor *decoder_pool_take(struct decoder_pool *pool, uint32_t object, uint64_t offset)
{
    LOCKED(&pool->mutex);
    for (size_t i = 0; i < DECODER_POOL_SLOTS; i++) {
        if (pool->idle[i] && decompressor_can_reach(pool->idle[i], object, offset))
            return TAKE(pool->idle[i]);
    }
    return NULL;
}

void decoder_pool_put(struct decoder_pool *pool, struct decompressor *decompressor)
{
    LOCKED(&pool->mutex);
    size_t slot = 0;
    while (slot < DECODER_POOL_SLOTS && pool->idle[slot])
        slot++;
    if (slot == DECODER_POOL_SLOTS)
        slot = pool->next_evicted++ % DECODER_POOL_SLOTS;
    decompressor_free(pool->idle[slot]);
    pool->idle[slot] = decompressor;
}
