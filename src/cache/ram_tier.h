/* Pieces of objects in memory: the RAM tier, what is on its way from a source, and what waits for
 * its reader or for the disk. The cache's mutex guards all of it but a piece's data, which only its
 * fetch writes, and which never changes once it is ready. */
#pragma once

#include <sys/queue.h>

#include "base/counters.h"
#include "base/number.h"
#include "base/u64_map.h"
#include "cache/format.h"
#include "cache/policy.h"

#define WINDOW_BYTES (64 * MIB)

/* A piece counts in one of these until it is ready and kept, or gone. */
enum window_kind {
    WINDOW_READS,  /* fetched for a reader, or ahead of one */
    WINDOW_FILL,   /* fetched in the background, for a tier */
    WINDOW_PARKED, /* prefetched, with no tier to go to */
    WINDOW_COUNT,
    WINDOW_NONE = WINDOW_COUNT,
};

struct cache_entry {
    struct cache_key key;
    char *data;
    uint32_t size;
    enum {
        PIECE_COMING,
        PIECE_READY,
        PIECE_FAILED
    } state;
    unsigned references; /* the table has one while it is listed */
    enum window_kind window;
    enum tier origin;
    bool is_listed;
    bool is_kept;
    bool is_fresh; /* fetched for a read that has not had it yet */

    bool is_finished; /* it has been read to its end, or is on disk */
    bool is_awaited;  /* a thread sleeps until it changes */
    bool awaits_disk;
    uint64_t last_use;
    uint64_t admit_priority;
    int64_t needed_until_ms; /* after which a full window may drop it */
    struct fetch *fetch;     /* while it is coming */
    int failure;
    char *cause;
    TAILQ_ENTRY(cache_entry) link;
    STAILQ_ENTRY(cache_entry) disk_link;
};

struct ram_tier {
    struct policy *policy;
    struct u64_map pieces;
    uint64_t capacity;
    uint64_t kept_bytes;
    uint64_t window_bytes[WINDOW_COUNT];
    TAILQ_HEAD(entry_list, cache_entry) lists[WINDOW_COUNT + 1]; /* the last has the kept ones */
    struct block_pool {
        struct spare_block *spare;
        size_t spare_count;
        struct slab *slabs;
        size_t untouched_count; /* of the blocks in the first slab */
    } pool;
};

void ram_tier_start(struct ram_tier *memory, struct policy *policy);
void ram_tier_end(struct ram_tier *memory);

static inline struct cache_entry *ram_tier_find(const struct ram_tier *memory, struct cache_key key)
{
    struct cache_entry *piece =
        (struct cache_entry *)(uintptr_t)u64_map_find(&memory->pieces, key.slot);
    return piece && piece->key.seal == key.seal ? piece : NULL;
}

/* Whether the tier has, or by dropping what is stale now has, room for a piece. */
bool ram_tier_make_room(struct ram_tier *memory, uint32_t size, uint64_t admit_priority);

/* Whether the window is under its budget, after dropping what it need not hold. */
bool ram_tier_window_has_room(struct ram_tier *memory, enum window_kind window);

/* Lists a piece that is coming, or returns NULL. */
struct cache_entry *ram_tier_add(struct ram_tier *memory, struct cache_key key, uint32_t size,
                                 bool is_kept, enum window_kind window);

/* Call it when a piece's state or flags have changed. It may free one that nobody holds. */
void ram_tier_settle(struct ram_tier *memory, struct cache_entry *piece);

/* Takes a listed piece that is not coming out of the table. Those who hold it keep it. */
void ram_tier_drop(struct ram_tier *memory, struct cache_entry *piece);

void ram_tier_release(struct ram_tier *memory, struct cache_entry *piece);
