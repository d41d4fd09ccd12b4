/* A few unpackers, kept where they stopped. Any thread may take or leave one. */
#pragma once

#include <pthread.h>

#include "decompress/decompressor.h"

enum {
    PARKING_SLOTS = 8
};

struct parking {
    pthread_mutex_t mutex;
    struct unpacker *parked[PARKING_SLOTS];
    size_t next_evicted;
};

void parking_start(struct parking *parking);

/* One that reaches `offset` of the object by going forward, or NULL. */
struct unpacker *parking_take(struct parking *parking, uint32_t object, uint64_t offset);

/* Takes the unpacker, and frees another if there is no room. */
void parking_leave(struct parking *parking, struct unpacker *unpacker);

/* Frees those of the object, or with INDEX_NONE all of them. */
void parking_drop(struct parking *parking, uint32_t object);
