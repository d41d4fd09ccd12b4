/* Fills pending entries from a peer or the source, with one request for those that lie close. */
#pragma once

#include "cache/object_version.h"

/* A tar's padding and headers, pax's too. */
#define FETCH_FRAMING_GAP (2 * KIB + 512)

/* A pending entry that nobody has been asked for yet. */
struct miss {
    struct cache_entry *entry;
    uint32_t object;
    const struct object_version *version;
    struct peer *peer; /* to ask first, or NULL */
    enum priority priority;
    size_t rank; /* lower ones are asked for sooner */
};

/* Reorders `misses`, starts the requests to sources, and returns the fetches that the caller must
 * give to the peer tier. Each entry ends up ready or failed, for which only the cache and the
 * objects' sources have to last. */
struct peer_fetch *fetch_start(struct cache *cache, struct object_versions *versions,
                               struct miss *misses, size_t count);

/* Says that a reader now waits for an entry. It needs the RAM tier's mutex. */
void fetch_promote(struct cache_entry *entry);
