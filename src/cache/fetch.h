/* Turns pieces that are coming into as few requests as is wise. */
#pragma once

#include "cache/cache_state.h"
#include "cache/object_version.h"

/* A piece that has been listed, and not yet asked for. */
struct miss {
    struct cache_entry *piece;
    uint32_t object;
    const struct object_version *binding;
    struct peer *peer; /* to ask first, or NULL */
    enum priority priority;
    uint64_t offset;
    size_t rank; /* fetch_start sets it */
};

/* These need the cache's mutex. `orders` is reordered. The requests need none of the arguments but
 * the cache, and the objects' sources. */
void fetch_start(struct cache *cache, struct object_catalog catalog,
                 struct object_versions *object_versions, struct miss *orders, size_t count);

/* Says that a reader now waits for a piece. */
void fetch_promote(const struct cache_entry *piece);
