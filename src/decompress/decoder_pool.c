#include "decompress/decoder_pool.h"

#include "base/lock.h"

void parking_start(struct parking *parking)
{
    *parking = (struct parking){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

void parking_drop(struct parking *parking, uint32_t object)
{
    LOCKED(&parking->mutex);
    for (size_t i = 0; i < PARKING_SLOTS; i++) {
        struct unpacker **parked = &parking->parked[i];
        if (*parked && (object == INDEX_NONE || unpacker_can_reach(*parked, object, UINT64_MAX)))
            unpacker_free(TAKE(*parked));
    }
}

struct unpacker *parking_take(struct parking *parking, uint32_t object, uint64_t offset)
{
    LOCKED(&parking->mutex);
    for (size_t i = 0; i < PARKING_SLOTS; i++) {
        if (parking->parked[i] && unpacker_can_reach(parking->parked[i], object, offset))
            return TAKE(parking->parked[i]);
    }
    return NULL;
}

void parking_leave(struct parking *parking, struct unpacker *unpacker)
{
    LOCKED(&parking->mutex);
    size_t slot = 0;
    while (slot < PARKING_SLOTS && parking->parked[slot])
        slot++;
    if (slot == PARKING_SLOTS)
        slot = parking->next_evicted++ % PARKING_SLOTS;
    unpacker_free(parking->parked[slot]);
    parking->parked[slot] = unpacker;
}
