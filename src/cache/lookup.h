/* Finds where each part of a read lies, and sends for what no tier has.
 *
 * A part is a range cut at the edges of blocks. It may be held in one of three extents, each cut
 * the same way: its whole block, its file, or what its caller wants of that file. Each has its own
 * key. */
#pragma once

#include "base/bitset.h"
#include "base/buffer.h"
#include "cache/fetch.h"

struct extent {
    uint64_t start;
    uint64_t end;
};

enum {
    EXTENT_BLOCK,
    EXTENT_FILE,
    EXTENT_WANTED,
    EXTENT_COUNT,
};

struct block_read {
    uint32_t object;
    uint32_t size;
    uint64_t offset;
    char *destination; /* NULL: it is only to be fetched */
    struct object_version version;
    struct extent extents[EXTENT_COUNT];
    struct cache_key keys[EXTENT_COUNT];
    bool is_streamed; /* its reader will not come back for what lies before it */
    bool skips_disk;  /* its record was found damaged */

    /* What lookup_run found: an entry, which it holds; or a record's offset; or neither. */
    struct cache_entry *entry;
    bool had_to_wait;
    uint64_t disk_offset;
    uint64_t slot;
    struct chunk_range range;
};

/* One reader's use of the cache. */
struct lookup_ctx {
    struct cache *cache;
    struct object_catalog catalog;
    struct object_versions *versions;
    uint64_t dataset_bytes; /* 0: misses never fetch more than their files */
    bool asks_peers;
    struct bitset avoids_peers; /* objects with bytes that were found wrong, as a peer's may be */
    uint64_t missed_bytes;      /* these two are under the cache's mutex */
    uint64_t miss_count;
    _Atomic int64_t async_countdown_left;
};

/* Appends a range's parts, and works out their keys. It needs no lock. */
int lookup_cut(const struct read_range *range, const struct object_version *version,
               struct buffer *parts);

enum lookup_purpose {
    LOOKUP_READ,
    LOOKUP_FOR_PEER, /* it never goes on to another peer, and fails with -EDEADLK if it would wait
                        for one */
    LOOKUP_PREFETCH,
};

/* Only a read's own parts, and a prefetch's, get entries. A prefetch fails with -ENOSPC, before it
 * has sent for anything, when it would have nowhere to put it. Release the parts even after a
 * failure. */
int lookup_run(struct lookup_ctx *ctx, struct block_read *parts, size_t count,
               enum lookup_purpose purpose);

/* Whether the disk tier, which must be open, has the part, and RAM does not. It sends for nothing.
 */
bool lookup_only_on_disk(struct cache *cache, struct block_read *part);

void lookup_release(struct cache *cache, struct block_read *parts, size_t count,
                    enum lookup_purpose purpose);

/* Drops the part from both tiers, in each of its extents. */
int lookup_evict(struct cache *cache, const struct block_read *part, int64_t deadline_ms);
