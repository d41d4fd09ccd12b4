/* Compressed objects, decompressed once into the disk tier as blocks. A commit record follows them,
 * since only the end of the data proves its CRC. They take their room from whatever has been idle
 * longest, because doing without is so slow. Any thread may call these. */
#pragma once

#include "cache/cache.h"

struct decompressed_cache;

int decompressed_cache_create(struct cache *cache, struct decompressed_cache **self);
void decompressed_cache_free(struct decompressed_cache *self);

struct decompressed_object {
    struct wide_hash key;
    uint64_t size;
};

/* Returns whether all of the ranges were there, and undamaged. */
bool decompressed_cache_read(struct decompressed_cache *self, struct decompressed_object object,
                             const struct read_range *ranges, size_t count);

struct expansion_filler {
    /* Gives the content in order. */
    int (*read)(void *context, char *data, size_t size, uint64_t offset, struct error *error);
    void *context;
};

/* Makes the object, unless another thread is, or there is no room, which is no failure. */
int decompressed_cache_fill(struct decompressed_cache *self, struct decompressed_object object,
                            struct expansion_filler filler, struct error *error);

/* Has the next read make the expansion again. */
void decompressed_cache_evict(struct decompressed_cache *self, struct decompressed_object object);
