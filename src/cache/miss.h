/* For lookup.c: what a miss sends for, and which tiers are to keep it. All of it needs the cache's
 * mutex. */
#pragma once

#include "cache/lookup.h"

struct lookup {
    struct lookup_ctx *ctx;
    struct cache *cache;
    struct ram_tier *ram;
    struct disk *disk; /* or NULL */
    enum lookup_purpose purpose;
    bool takes_blocks; /* of what it owns */
    bool keeps_all;    /* what peers own, too */
    bool takes_all_blocks;
    bool is_staging_full;
    struct buffer misses;
};

static inline struct extent block_at(uint64_t offset, uint64_t object_size)
{
    uint64_t start = offset / CACHE_BLOCK * CACHE_BLOCK;
    return (struct extent){start, MIN(start + CACHE_BLOCK, object_size)};
}

static inline uint32_t size_of(struct extent extent)
{
    return (uint32_t)(extent.end - extent.start);
}

static inline struct cache_key key_of(const struct object_version *version, struct extent extent)
{
    return cache_key(version->key, extent.start, size_of(extent));
}

static inline void set_range(struct block_read *part, int kind)
{
    struct extent extent = part->extents[kind];
    struct cache_key key = part->keys[kind];
    part->slot = key.slot;
    part->range = (struct chunk_range){key.tag, size_of(extent),
                                       (uint32_t)(part->offset - extent.start), part->size};
}

/* Decides, for one lookup, whether misses take blocks. */
void miss_choose_fetch_size(struct lookup *lookup);

/* Gives the part an entry that is coming, unless it is a hint and there is no room. */
int miss_start(struct lookup *lookup, struct block_read *part);

/* Adds the blocks around what has been ordered, where blocks are taken. */
void miss_add_neighbours(struct lookup *lookup);
