/* Between fetch.c and peer_client.c. */
#pragma once

#include "cache/fetch.h"

/* A request to a source, and the entries that it fills. */
struct fetch {
    struct request request;
    struct cache *cache;
    struct executor *executor;
    bool is_started;
    char *path;
    bool checks_fingerprint;
    bool is_second_try; /* one bad answer is not taken for a change */
    uint64_t fingerprint;

    struct peer *peer; /* who is asked first, or NULL */
    struct wide_hash name;

    uint32_t object;
    struct fetch *next; /* of those that one peer is asked for together */

    size_t first_unfilled;
    size_t count;
    struct {
        struct cache_entry *entry;
        uint64_t start; /* in the request's range */
    } shares[];
};

/* All of these need the cache's mutex, and take their fetches. */
void fetch_from_source(struct fetch *fetch);
void fetch_end(struct fetch *fetch, int result, const char *cause);

/* Asks each one's peer, in as few requests as is wise, and then the source for what is left. */
void fetch_from_peers(struct cache *cache, struct fetch *list);
