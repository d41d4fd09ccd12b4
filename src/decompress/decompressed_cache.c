#include "decompress/decompressed_cache.h"

#include "base/cancel.h"
#include "base/counters.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/u64_map.h"

enum {
    GROUP = 256
};

struct decompressed_cache {
    struct cache *cache;
    pthread_mutex_t mutex;
    pthread_cond_t filled;
    struct u64_map filling;
    _Atomic uint64_t filled_bytes;
    atomic_bool has_warned;
};

int decompressed_cache_create(struct cache *cache, struct decompressed_cache **self)
{
    *self = malloc(sizeof(**self));
    if (!*self)
        return -ENOMEM;
    **self = (struct decompressed_cache){
        .cache = cache, .mutex = PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER};
    return 0;
}

void decompressed_cache_free(struct decompressed_cache *self)
{
    if (self)
        u64_map_release(&self->filling);
    free(self);
}

static struct cache_key commit_record_key(struct decompressed_object object)
{
    return cache_key(object.key, object.size + 1, 0);
}

/* A read of as much of [offset, end) as lies in one block, with no offset if the disk lacks it. */
static struct disk_read find_block(struct disk *disk, struct decompressed_object object,
                                   uint64_t offset, uint64_t end)
{
    uint64_t start = offset / CACHE_BLOCK * CACHE_BLOCK;
    uint32_t size = (uint32_t)MIN(object.size - start, (uint64_t)CACHE_BLOCK);
    struct cache_key key = cache_key(object.key, start, size);
    return (struct disk_read){
        .slot = key.slot,
        .range = {key.tag, size, (uint32_t)(offset - start),
                  (uint32_t)(MIN(end, start + size) - offset)},
        .offset = disk_find(disk, key.slot),
    };
}

struct reads {
    struct disk *disk;
    bool is_valid;
    size_t count;
    struct disk_read group[GROUP];
};

static void flush(struct reads *reads)
{
    disk_read(reads->disk, reads->group, reads->count);
    for (; reads->count > 0; reads->count--)
        reads->is_valid &= reads->group[reads->count - 1].is_valid;
}

bool decompressed_cache_read(struct decompressed_cache *self, struct decompressed_object object,
                             const struct read_range *ranges, size_t count)
{
    struct reads reads;
    reads.disk = cache_disk(self->cache);
    reads.count = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += ranges[i].size;
    cache_policy(self->cache)->now += bytes;
    uint64_t commit_record = reads.disk ? disk_find(reads.disk, commit_record_key(object).slot) : 0;
    reads.is_valid = commit_record != 0;
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        for (uint64_t done = 0; done < range->size && reads.is_valid;) {
            struct disk_read *read = &reads.group[reads.count++];
            *read =
                find_block(reads.disk, object, range->offset + done, range->offset + range->size);
            if (read->offset == 0)
                return false;
            read->destination = range->destination + done;
            done += read->range.size;
            if (reads.count == GROUP)
                flush(&reads);
        }
    }
    if (reads.is_valid)
        flush(&reads);
    /* A fill that has begun meanwhile writes blocks that are yet to be proved. */
    reads.is_valid =
        reads.is_valid && disk_find(reads.disk, commit_record_key(object).slot) == commit_record;
    if (reads.is_valid)
        counters_add_served(TIER_DISK, count, bytes);
    return reads.is_valid;
}

static void warn_once(struct decompressed_cache *self)
{
    if (!atomic_exchange(&self->has_warned, true))
        log_line(
            "the cache is full, so compressed data will be expanded more than once; see cache= "
            "and cache_size=");
}

/* Returns 1 to the thread that is to fill it. */
static int begin_fill(struct decompressed_cache *self, uint64_t key)
{
    LOCKED(&self->mutex);
    if (u64_map_find(&self->filling, key) == 0)
        return u64_map_set(&self->filling, key, 1) == 0;
    while (u64_map_find(&self->filling, key) != 0)
        TRY(cancel_cond_wait(&self->filled, &self->mutex, INT64_MAX));
    return 0;
}

/* A block that is left of an earlier expansion stays if it is the same: that one may have failed.
 * `spare` has room for a block. */
static bool keep_block(struct disk *disk, struct disk_read known, const char *block, char *spare)
{
    if (known.offset != 0) {
        known.destination = spare;
        disk_read(disk, &known, 1);
        if (known.is_valid && memcmp(spare, block, known.range.size) == 0)
            return true;
        disk_remove(disk, known.slot);
    }
    struct disk_record record = {.key = {known.slot, known.range.key},
                                 .content = block,
                                 .admit_priority = ADMIT_ALWAYS,
                                 .size = known.range.size};
    disk_write(disk, &record, 1);
    return record.is_written;
}

/* Blocks that are left of an earlier expansion are marked as used first, so that they stay. */
static int write_blocks(struct disk *disk, struct decompressed_object object,
                        struct expansion_filler filler, struct error *error)
{
    struct cache_key commit_record = commit_record_key(object);
    bool is_whole = disk_find(disk, commit_record.slot) != 0;
    for (uint64_t offset = 0; offset < object.size; offset += CACHE_BLOCK)
        is_whole &= find_block(disk, object, offset, offset).offset != 0;
    if (is_whole)
        return 0;

    AUTO(free) char *blocks = malloc((size_t)2 * CACHE_BLOCK);
    if (!blocks)
        return error_no_memory(error);
    disk_remove(disk, commit_record.slot);
    for (uint64_t offset = 0; offset < object.size; offset += CACHE_BLOCK) {
        size_t size = MIN(object.size - offset, (uint64_t)CACHE_BLOCK);
        TRY(filler.read(filler.context, blocks, size, offset, error));
        if (!keep_block(disk, find_block(disk, object, offset, object.size), blocks,
                        blocks + CACHE_BLOCK))
            return 0;
    }
    disk_write(disk, &(struct disk_record){.key = commit_record, .admit_priority = ADMIT_ALWAYS},
               1);
    return 0;
}

void decompressed_cache_evict(struct decompressed_cache *self, struct decompressed_object object)
{
    struct disk *disk = cache_disk(self->cache);
    if (disk)
        disk_remove(disk, commit_record_key(object).slot);
}

int decompressed_cache_fill(struct decompressed_cache *self, struct decompressed_object object,
                            struct expansion_filler filler, struct error *error)
{
    struct disk *disk = cache_disk(self->cache);
    uint64_t capacity = disk ? disk_capacity(disk) : 0;
    if (self->filled_bytes + object.size > capacity)
        warn_once(self);
    if (round_up(object.size + 1, CACHE_BLOCK) > capacity)
        return 0;
    int result = begin_fill(self, commit_record_key(object).slot);
    if (result <= 0)
        return result < 0 ? error_set(error, result, "interrupted") : 0;
    cache_policy(self->cache)->now++;
    result = write_blocks(disk, object, filler, error);
    self->filled_bytes += object.size;

    LOCKED(&self->mutex);
    u64_map_remove(&self->filling, commit_record_key(object).slot);
    pthread_cond_broadcast(&self->filled);
    return result;
}
