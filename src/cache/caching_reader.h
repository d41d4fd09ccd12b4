/* The reader that serves objects from the tiers, and fetches what they lack. */
#pragma once

#include "cache/cache.h"
#include "cache/working_set.h"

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

/* The rest take only a reader that was made above. */

/* Says what is going to be read, for about as long as reading it takes. NULL says anything. */
void caching_reader_expect(struct reader *reader, struct working_set *set);

/* The most that holds can have between them. */
uint64_t caching_reader_hold_capacity(struct reader *reader);

/* These are for answering peers. */

typedef struct wide_hash object_namer(const struct object *object);

/* Points `range` at the cached object that has this name, trying the one that it has first. Returns
 * false if there is none, or the range lies outside it. `name_of` must always be the same. */
bool caching_reader_resolve(struct reader *reader, object_namer *name_of, struct wide_hash name,
                            struct read_range *range);

/* Reads ranges that each lie in one block, from the tiers or the source and never from a peer. It
 * fails with -ESTALE unless each object is held to the stamp that is given for its range. */
int caching_reader_read_for_peer(struct reader *reader, const struct read_range *ranges,
                                 const uint64_t *stamps, size_t count, int64_t deadline_ms);
