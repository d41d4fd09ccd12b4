/* Turns entries that are coming into as few requests as is wise. */
#pragma once

#include "cache/cache_state.h"
#include "cache/object_version.h"

/* An entry that has been listed, and not yet asked for. */
struct miss {
    struct cache_entry *entry;
    uint32_t object;
    const struct object_version *version;
    struct peer *peer; /* to ask first, or NULL */
    enum priority priority;
    uint64_t offset;
    size_t rank; /* fetch_start sets it */
};

/* These need the cache's mutex. `misses` is reordered. The requests need none of the arguments but
 * the cache, and the objects' sources. */
void fetch_start(struct cache *cache, struct object_catalog catalog,
                 struct object_versions *versions, struct miss *misses, size_t count);

/* Says that a reader now waits for an entry. */
void fetch_promote(const struct cache_entry *entry);
