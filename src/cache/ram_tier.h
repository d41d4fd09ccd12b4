/* Extents of objects in memory: those that the RAM tier keeps, what is on its way from a source,
 * and what waits for its reader or for the disk.
 *
 * The caller holds `mutex`, which guards all of it but an entry's data. Only its fetch writes that,
 * and it never changes once it is ready. An executor's or the disk tier's lock may be taken under
 * the mutex, and never the other way round. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "base/counters.h"
#include "base/number.h"
#include "base/u64_map.h"
#include "cache/format.h"
#include "cache/policy.h"
#include "cache/rate_meter.h"

#define STAGING_LIMIT (64 * MIB)

/* An entry is staged until it is ready and kept, or gone. Each kind has STAGING_LIMIT of room. */
enum staging {
    STAGING_READS,    /* fetched for a reader, or ahead of one */
    STAGING_FILL,     /* fetched in the background, for a tier */
    STAGING_PREFETCH, /* prefetched, with no tier to go to */
    STAGING_COUNT,
    STAGING_NONE = STAGING_COUNT,
};

struct cache_entry {
    struct cache_key key;
    char *data;
    uint64_t offset; /* in its object; only its fetch needs it */
    uint32_t size;
    enum {
        ENTRY_PENDING,
        ENTRY_READY,
        ENTRY_FAILED
    } state;
    unsigned references; /* the table has one while it is listed */
    enum staging staging;
    enum tier origin;
    bool is_listed;
    bool is_kept;     /* the RAM tier has admitted it */
    bool is_fresh;    /* fetched for a read that has not had it yet */
    bool is_finished; /* it has been read to its end, or is on disk */
    bool is_awaited;  /* a thread sleeps until it changes */
    bool awaits_disk;
    int failure;
    uint64_t last_use;
    uint64_t admit_priority;
    int64_t needed_until_ms; /* after which it may be dropped to stage another */
    struct fetch *fetch;     /* while it is pending */
    char *cause;             /* of its failure */
    TAILQ_ENTRY(cache_entry) link;
    STAILQ_ENTRY(cache_entry) disk_link;
};

struct ram_tier {
    pthread_mutex_t mutex;
    pthread_cond_t changed; /* an entry that is awaited has come, failed or reached the disk */
    struct policy *policy;
    struct rate_meter arrivals;
    struct u64_map entries;
    uint64_t capacity;
    uint64_t kept_bytes;
    uint64_t staged_bytes[STAGING_COUNT];
    TAILQ_HEAD(entry_list, cache_entry) lists[STAGING_COUNT + 1]; /* the last has the kept ones */
    struct block_pool {
        struct spare_block *spare;
        size_t spare_count;
        struct slab *slabs;
        size_t untouched_count; /* of the blocks in the first slab */
    } pool;
};

void ram_tier_start(struct ram_tier *ram, struct policy *policy);
void ram_tier_end(struct ram_tier *ram);

static inline struct cache_entry *ram_tier_find(const struct ram_tier *ram, struct cache_key key)
{
    struct cache_entry *entry =
        (struct cache_entry *)(uintptr_t)u64_map_find(&ram->entries, key.slot);
    return entry && entry->key.tag == key.tag ? entry : NULL;
}

/* Whether the tier has, or by dropping what is stale now has, room for an entry. */
bool ram_tier_make_room(struct ram_tier *ram, uint32_t size, uint64_t admit_priority);

/* Whether that kind of staging is under its limit, after dropping what it need not hold. */
bool ram_tier_can_stage(struct ram_tier *ram, enum staging staging);

/* Lists a pending entry, or returns NULL. */
struct cache_entry *ram_tier_add(struct ram_tier *ram, struct cache_key key, uint32_t size,
                                 bool is_kept, enum staging staging);

/* Call it when an entry's state or flags have changed. It may free one that nobody holds. */
void ram_tier_settle(struct ram_tier *ram, struct cache_entry *entry);

/* Takes a listed entry that is not pending out of the table. Those who hold it keep it. */
void ram_tier_drop(struct ram_tier *ram, struct cache_entry *entry);

void ram_tier_release(struct ram_tier *ram, struct cache_entry *entry);
