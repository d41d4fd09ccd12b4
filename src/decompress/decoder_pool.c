#include "decompress/decoder_pool.h"

#include "base/lock.h"

void decoder_pool_start(struct decoder_pool *decoder_pool)
{
    *decoder_pool = (struct decoder_pool){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

void decoder_pool_drop(struct decoder_pool *decoder_pool, uint32_t object)
{
    LOCKED(&decoder_pool->mutex);
    for (size_t i = 0; i < DECODER_POOL_SLOTS; i++) {
        struct decompressor **parked = &decoder_pool->parked[i];
        if (*parked &&
            (object == INDEX_NONE || decompressor_can_reach(*parked, object, UINT64_MAX)))
            decompressor_free(TAKE(*parked));
    }
}

struct decompressor *decoder_pool_take(struct decoder_pool *decoder_pool, uint32_t object,
                                       uint64_t offset)
{
    LOCKED(&decoder_pool->mutex);
    for (size_t i = 0; i < DECODER_POOL_SLOTS; i++) {
        if (decoder_pool->parked[i] &&
            decompressor_can_reach(decoder_pool->parked[i], object, offset))
            return TAKE(decoder_pool->parked[i]);
    }
    return NULL;
}

void decoder_pool_leave(struct decoder_pool *decoder_pool, struct decompressor *decompressor)
{
    LOCKED(&decoder_pool->mutex);
    size_t slot = 0;
    while (slot < DECODER_POOL_SLOTS && decoder_pool->parked[slot])
        slot++;
    if (slot == DECODER_POOL_SLOTS)
        slot = decoder_pool->next_evicted++ % DECODER_POOL_SLOTS;
    decompressor_free(decoder_pool->parked[slot]);
    decoder_pool->parked[slot] = decompressor;
}
