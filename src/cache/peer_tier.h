/* What the cache needs of other processes that share their caches with it. Each block has one
 * owner among them, which is asked before the source is. cluster/ implements this. */
#pragma once

#include "backend/reader.h"
#include "cache/ram_tier.h"

enum {
    PEER_FETCH_MOST_ENTRIES = 1024
};

struct peers;
struct peer;

/* Pending entries of one object, for one peer to fill. Only their data may be written. */
struct peer_fetch {
    struct peer *peer;
    struct wide_hash name; /* of the object */
    uint32_t object;
    uint64_t stamp; /* that the source must give for the object, or 0 */
    bool is_background;
    struct cache_entry *const *entries;
    size_t count;

    bool is_filled; /* the outcome; if it is false, the cache turns to the source */
    /* Takes back a list of fetches that are over. Any thread may call it. */
    void (*done)(struct peer_fetch *list);
    struct peer_fetch *next;
};

/* None of these may wait for the network. */
struct peer_tier {
    struct peers *peers;
    /* Among how many processes the blocks are shared out, or 0 if this one is not among them. */
    unsigned (*sharing)(struct peers *peers);
    /* Who owns the block at `offset`. NULL means this process. */
    struct peer *(*owner)(struct peers *peers, const struct object *object, uint64_t offset);
    /* What all peers call the object. */
    struct wide_hash (*name)(const struct object *object);
    /* Takes a list of fetches, and gives each back through `done`. */
    void (*start)(struct peers *peers, struct peer_fetch *list);
};
