#pragma once

#include "cache/cache.h"

struct caching {
    struct cache *cache;
    bool fronts_local;      /* local objects go through it too */
    bool asks_peers;        /* if the cache has any */
    uint64_t dataset_bytes; /* of the objects that go through it; 0: fetch no more than is asked */
    int64_t timeout_ms;
    /* Reads of an archive give whatever it holds now, and `check` asks its source. */
    bool ignores_changes;
};

/* Of a local compressed tar, only what it decompresses to is worth the room. */
static inline bool caching_takes(const struct caching *caching, const struct object *object)
{
    return source_is_remote(object->source) || (caching->fronts_local && !object->is_compressed);
}

/* A reader over the cache, and over `local` for the objects that bypass it. It takes `local`, which
 * may be NULL if every object is remote, even when it fails. */
int caching_reader_create(struct object_catalog catalog, const struct caching *caching,
                          struct reader *local, struct reader **reader);
