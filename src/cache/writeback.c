/* The thread that writes entries to the disk tier, and brings records that are in use into RAM. */
#include "base/clock.h"
#include "base/lock.h"
#include "base/thread.h"
#include "cache/cache_state.h"

#define GROUP_BYTES (4 * MIB)

enum {
    GROUP_ENTRIES = 512,
    GATHERING_US = 10 * 1000,
    LONGEST_FLUSH_MS = 20 * 1000,
};

void writeback_queue(struct cache *cache, struct cache_entry *entry)
{
    entry->references++;
    STAILQ_INSERT_TAIL(&cache->for_disk, entry, disk_link);
    cache->bytes_for_disk += entry->size;
    pthread_cond_signal(&cache->has_work);
}

void writeback_promote(struct cache *cache, const struct disk_read *read)
{
    if (cache->promotion_count == MOST_PROMOTIONS ||
        !ram_tier_make_room(&cache->ram, read->range.record_size, 0))
        return;
    cache->promotions[cache->promotion_count++] = *read;
    pthread_cond_signal(&cache->has_work);
}

/* Called and left with the mutex held, as are the next two. */
static void write_group(struct cache *cache, bool is_too_late)
{
    struct cache_entry *entries[GROUP_ENTRIES];
    struct disk_record records[GROUP_ENTRIES];
    size_t count = 0;
    for (size_t bytes = 0;
         count < GROUP_ENTRIES && bytes < GROUP_BYTES && !STAILQ_EMPTY(&cache->for_disk); count++) {
        struct cache_entry *entry = entries[count] = STAILQ_FIRST(&cache->for_disk);
        STAILQ_REMOVE_HEAD(&cache->for_disk, disk_link);
        records[count] = (struct disk_record){.key = entry->key,
                                              .content = entry->data,
                                              .admit_priority = entry->admit_priority,
                                              .size = entry->size,
                                              .is_in_ram = entry->is_kept};
        bytes += entry->size;
        cache->bytes_for_disk -= entry->size;
    }
    pthread_mutex_unlock(&cache->mutex);
    if (!is_too_late)
        disk_write(cache->disk, records, count);
    pthread_mutex_lock(&cache->mutex);
    for (size_t i = 0; i < count; i++) {
        entries[i]->awaits_disk = false;
        entries[i]->is_finished |= records[i].is_written;
        ram_tier_settle(&cache->ram, entries[i]);
        ram_tier_release(&cache->ram, entries[i]);
    }
    pthread_cond_broadcast(&cache->changed);
}

/* Waking and writing for each sample would cost a good part of what fetching it does. */
static void gather_small_entries(struct cache *cache)
{
    if (cache->bytes_for_disk >= CACHE_BLOCK || cache->stopping)
        return;
    pthread_mutex_unlock(&cache->mutex);
    usleep(GATHERING_US);
    pthread_mutex_lock(&cache->mutex);
}

/* The entry is listed only once it is sound, so that no reader waits for it. */
static void promote_one(struct cache *cache, char *buffer)
{
    struct disk_read read = cache->promotions[--cache->promotion_count];
    struct ram_tier *ram = &cache->ram;
    uint32_t size = read.range.record_size;
    struct cache_key key = {read.slot, read.range.key};
    if (!buffer || ram_tier_find(ram, key))
        return;
    read = (struct disk_read){key.slot, {key.tag, size, 0, size}, read.offset, buffer, false};
    pthread_mutex_unlock(&cache->mutex);
    disk_read(cache->disk, &read, 1);
    pthread_mutex_lock(&cache->mutex);
    /* It may have been evicted meanwhile, as wrong. */
    if (!read.is_valid || disk_find(cache->disk, key.slot) != read.offset ||
        ram_tier_find(ram, key) || !ram_tier_make_room(ram, size, 0))
        return;
    struct cache_entry *entry = ram_tier_add(ram, key, size, true, STAGING_FILL);
    if (!entry)
        return;
    pthread_mutex_unlock(&cache->mutex);
    memcpy(entry->data, buffer, size);
    pthread_mutex_lock(&cache->mutex);
    entry->state = ENTRY_READY;
    ram_tier_settle(ram, entry);
    pthread_cond_broadcast(&cache->changed);
}

static void *run_writeback(void *context)
{
    struct cache *cache = context;
    AUTO(free) char *buffer = malloc(CACHE_BLOCK);
    LOCKED(&cache->mutex);
    for (int64_t deadline_ms = INT64_MAX;;) {
        if (cache->stopping)
            deadline_ms = MIN(deadline_ms, clock_ms() + LONGEST_FLUSH_MS);
        if (!STAILQ_EMPTY(&cache->for_disk)) {
            gather_small_entries(cache);
            write_group(cache, clock_ms() > deadline_ms);
        } else if (cache->stopping) {
            return NULL;
        } else if (cache->promotion_count > 0) {
            promote_one(cache, buffer);
        } else {
            pthread_cond_wait(&cache->has_work, &cache->mutex);
        }
    }
}

int writeback_start(struct cache *cache)
{
    return thread_start(&cache->writeback, run_writeback, cache);
}

void writeback_stop(struct cache *cache)
{
    {
        LOCKED(&cache->mutex);
        cache->stopping = true;
        pthread_cond_signal(&cache->has_work);
    }
    pthread_join(cache->writeback, NULL);
}
