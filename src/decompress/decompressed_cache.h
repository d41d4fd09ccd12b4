/* Compressed objects, decompressed once into the disk tier as blocks. A commit record follows them,
 * since only the end of the data proves its CRC. They take their room from whatever has been idle
 * longest, because doing without is so slow. Any thread may call these. */
#pragma once

#include "cache/cache.h"
#include "index/index.h"

struct decompressed_cache;

int decompressed_cache_create(struct cache *cache, struct decompressed_cache **self);
void decompressed_cache_free(struct decompressed_cache *self);

struct decompressed_object {
    struct wide_hash key;
    uint64_t size;
    const struct index *index;
    struct reader *files; /* reads its container */
};

/* Reads ranges that are all of `object`, and decompresses it first if need be. Returns 1 if it gave
 * them, and 0 if the cache has no room for the object. */
int decompressed_cache_read(struct decompressed_cache *self,
                            const struct decompressed_object *object,
                            const struct read_range *ranges, size_t count, struct error *error);

/* Has the next read decompress the object again. */
void decompressed_cache_evict(struct decompressed_cache *self,
                              const struct decompressed_object *object);
