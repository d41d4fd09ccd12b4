/* Private to the files that move entries between sources, tiers and readers. The order of locks is
 * the cache's mutex, then a runner's or the disk tier's. */
#pragma once

#include <pthread.h>

#include "cache/cache.h"
#include "cache/ram_tier.h"
#include "cache/rate_meter.h"

enum {
    MOST_PROMOTIONS = 1024
};

struct cache {
    struct cache_options options;
    struct policy policy;
    struct peers *peers; /* or NULL */

    pthread_mutex_t opening;
    atomic_bool is_disk_settled;
    struct disk *disk;

    pthread_mutex_t mutex;
    pthread_cond_t changed; /* an entry that is awaited has come, failed or reached the disk */
    struct ram_tier ram;
    struct rate_meter rate_meter;

    pthread_t writeback;
    pthread_cond_t has_work;
    bool stopping;
    STAILQ_HEAD(, cache_entry) for_disk;
    uint64_t bytes_for_disk;
    size_t promotion_count;
    struct disk_read promotions[MOST_PROMOTIONS];
};

/* These two need the mutex. They leave the work to the mover's thread. */
void writeback_queue(struct cache *cache, struct cache_entry *entry);
void writeback_promote(struct cache *cache, const struct disk_read *read);

int writeback_start(struct cache *cache);
void writeback_stop(struct cache *cache);
