/* Fills pending entries from a peer or the source, with one request for those that lie close. */
#pragma once

#include "cache/object_version.h"

/* A pending entry that nobody has been asked for yet. */
struct miss {
    struct cache_entry *entry;
    uint32_t object;
    const struct object_version *version;
    struct peer *peer; /* to ask first, or NULL */
    enum priority priority;
    size_t rank; /* lower ones are asked for sooner */
};

/* These need the RAM tier's mutex. This one reorders `misses`, starts the requests to sources, and
 * returns the fetches that the caller must give to the peer tier. Each entry ends up ready or
 * failed, for which only the cache and the objects' sources have to last. */
struct peer_fetch *fetch_start(struct cache *cache, struct object_versions *versions,
                               struct miss *misses, size_t count);

/* Says that a reader now waits for an entry. */
void fetch_promote(const struct cache_entry *entry);
