/* The thread that writes pieces to the disk tier, and brings records that are in use into RAM. */
#include "base/clock.h"
#include "base/lock.h"
#include "base/thread.h"
#include "cache/cache_state.h"

#define GROUP_BYTES (4 * MIB)

enum {
    GROUP_PIECES = 512,
    GATHERING_US = 10 * 1000,
    LONGEST_FAREWELL_MS = 20 * 1000,
};

void writeback_store(struct cache *cache, struct cache_entry *piece)
{
    piece->references++;
    STAILQ_INSERT_TAIL(&cache->for_disk, piece, disk_link);
    cache->bytes_for_disk += piece->size;
    pthread_cond_signal(&cache->has_work);
}

void writeback_promote(struct cache *cache, const struct disk_read *read)
{
    if (cache->promotion_count == MOST_PROMOTIONS ||
        !ram_tier_make_room(&cache->memory, read->range.record_size, 0))
        return;
    cache->promotions[cache->promotion_count++] = *read;
    pthread_cond_signal(&cache->has_work);
}

/* Called and left with the mutex held, as are the next two. */
static void store_group(struct cache *cache, bool is_too_late)
{
    struct cache_entry *pieces[GROUP_PIECES];
    struct disk_record records[GROUP_PIECES];
    size_t count = 0;
    for (size_t bytes = 0;
         count < GROUP_PIECES && bytes < GROUP_BYTES && !STAILQ_EMPTY(&cache->for_disk); count++) {
        struct cache_entry *piece = pieces[count] = STAILQ_FIRST(&cache->for_disk);
        STAILQ_REMOVE_HEAD(&cache->for_disk, disk_link);
        records[count] = (struct disk_record){.key = piece->key,
                                              .content = piece->data,
                                              .admit_priority = piece->admit_priority,
                                              .size = piece->size,
                                              .is_in_ram = piece->is_kept};
        bytes += piece->size;
        cache->bytes_for_disk -= piece->size;
    }
    pthread_mutex_unlock(&cache->mutex);
    if (!is_too_late)
        disk_store(cache->disk, records, count);
    pthread_mutex_lock(&cache->mutex);
    for (size_t i = 0; i < count; i++) {
        pieces[i]->awaits_disk = false;
        pieces[i]->is_finished |= records[i].is_stored;
        ram_tier_settle(&cache->memory, pieces[i]);
        ram_tier_release(&cache->memory, pieces[i]);
    }
    pthread_cond_broadcast(&cache->changed);
}

/* Waking and writing for each sample would cost a good part of what fetching it does. */
static void let_small_pieces_readv(struct cache *cache)
{
    if (cache->bytes_for_disk >= CACHE_BLOCK || cache->stopping)
        return;
    pthread_mutex_unlock(&cache->mutex);
    usleep(GATHERING_US);
    pthread_mutex_lock(&cache->mutex);
}

/* The piece is listed only once it is sound, so that no reader waits for it. */
static void promote_one(struct cache *cache, char *buffer)
{
    struct disk_read read = cache->promotions[--cache->promotion_count];
    struct ram_tier *memory = &cache->memory;
    uint32_t size = read.range.record_size;
    struct cache_key key = {read.slot, read.range.key};
    if (!buffer || ram_tier_find(memory, key))
        return;
    read = (struct disk_read){key.slot, {key.seal, size, 0, size}, read.offset, buffer, false};
    pthread_mutex_unlock(&cache->mutex);
    disk_read(cache->disk, &read, 1);
    pthread_mutex_lock(&cache->mutex);
    /* It may have been evicted meanwhile, as wrong. */
    if (!read.is_valid || disk_find(cache->disk, key.slot) != read.offset ||
        ram_tier_find(memory, key) || !ram_tier_make_room(memory, size, 0))
        return;
    struct cache_entry *piece = ram_tier_add(memory, key, size, true, WINDOW_FILL);
    if (!piece)
        return;
    pthread_mutex_unlock(&cache->mutex);
    memcpy(piece->data, buffer, size);
    pthread_mutex_lock(&cache->mutex);
    piece->state = PIECE_READY;
    ram_tier_settle(memory, piece);
    pthread_cond_broadcast(&cache->changed);
}

static void *move_pieces(void *context)
{
    struct cache *cache = context;
    AUTO(free) char *buffer = malloc(CACHE_BLOCK);
    LOCKED(&cache->mutex);
    for (int64_t deadline_ms = INT64_MAX;;) {
        if (cache->stopping)
            deadline_ms = MIN(deadline_ms, clock_ms() + LONGEST_FAREWELL_MS);
        if (!STAILQ_EMPTY(&cache->for_disk)) {
            let_small_pieces_readv(cache);
            store_group(cache, clock_ms() > deadline_ms);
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
    return thread_start(&cache->writeback, move_pieces, cache);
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
