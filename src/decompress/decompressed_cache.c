#include "decompress/decompressed_cache.h"

#include "base/cancel.h"
#include "base/counters.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/u64_map.h"
#include "decompress/decompressor.h"

enum {
    GROUP = 256
};

struct decompressed_cache {
    struct cache *cache;
    pthread_mutex_t mutex;
    pthread_cond_t filled;
    struct u64_map filling; /* the objects that some thread is decompressing */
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

static struct cache_key commit_record_key(const struct decompressed_object *object)
{
    return cache_key(object->key, object->size + 1, 0);
}

/* A read of as much of [offset, end) as lies in one block, with no offset if the disk lacks it. */
static struct disk_read find_block(struct disk *disk, const struct decompressed_object *object,
                                   uint64_t offset, uint64_t end)
{
    struct extent block = block_at(offset, object->size);
    struct cache_key key = extent_key(object->key, block);
    struct chunk_range range = {key.tag, extent_size(block), (uint32_t)(offset - block.start),
                                (uint32_t)(MIN(end, block.end) - offset)};
    return (struct disk_read){key.slot, range, disk_find(disk, key.slot), NULL, false};
}

static bool read_group(struct disk *disk, struct disk_read *reads, size_t count)
{
    disk_read(disk, reads, count);
    while (count > 0 && reads[count - 1].is_valid)
        count--;
    return count == 0;
}

/* Returns whether all of the ranges were there, and undamaged. */
static bool read_blocks(struct cache *cache, const struct decompressed_object *object,
                        const struct read_range *ranges, size_t count)
{
    struct disk *disk = cache_disk(cache);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += ranges[i].size;
    cache_policy(cache)->now += bytes;
    uint64_t commit_record = disk ? disk_find(disk, commit_record_key(object).slot) : 0;
    if (commit_record == 0)
        return false;

    struct disk_read group[GROUP];
    size_t grouped = 0;
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        for (uint64_t done = 0; done < range->size; grouped %= GROUP) {
            struct disk_read *read = &group[grouped++];
            *read = find_block(disk, object, range->offset + done, range->offset + range->size);
            read->destination = range->destination + done;
            done += read->range.size;
            if (read->offset == 0 || (grouped == GROUP && !read_group(disk, group, grouped)))
                return false;
        }
    }
    /* A fill that has begun meanwhile writes blocks that are yet to be proved. */
    if (!read_group(disk, group, grouped) ||
        disk_find(disk, commit_record_key(object).slot) != commit_record)
        return false;
    counters_add_served(TIER_DISK, count, bytes);
    return true;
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

/* A block that is left of an earlier fill, which may have failed, stays only if it is the same.
 * `spare` has room for a block. */
static bool keep_block(struct disk *disk, struct disk_record record, char *spare)
{
    if (disk_get(disk, record.key, spare, record.size) != 0 &&
        memcmp(spare, record.content, record.size) == 0)
        return true;
    disk_remove(disk, record.key.slot);
    disk_write(disk, &record, 1);
    return record.is_written;
}

/* Blocks that are left of an earlier fill are marked as used first, so that they stay. */
static int write_blocks(struct disk *disk, const struct decompressed_object *object,
                        uint32_t number, struct error *error)
{
    struct disk_record commit = {.key = commit_record_key(object), .admit_priority = ADMIT_ALWAYS};
    bool is_whole = disk_find(disk, commit.key.slot) != 0;
    for (uint64_t offset = 0; offset < object->size; offset += CACHE_BLOCK)
        is_whole &= find_block(disk, object, offset, offset).offset != 0;
    if (is_whole)
        return 0;

    AUTO(free) char *data = malloc((size_t)2 * CACHE_BLOCK);
    if (!data)
        return error_no_memory(error);
    disk_remove(disk, commit.key.slot);
    AUTO(decompressor_free) struct decompressor *decompressor = NULL;
    TRY(decompressor_create(object->index, number, object->files, &decompressor, error));
    for (uint64_t offset = 0; offset < object->size; offset += CACHE_BLOCK) {
        struct extent block = block_at(offset, object->size);
        struct disk_record record = {.key = extent_key(object->key, block),
                                     .content = data,
                                     .admit_priority = ADMIT_ALWAYS,
                                     .size = extent_size(block)};
        TRY(decompressor_read(decompressor, data, record.size, offset, error));
        if (!keep_block(disk, record, data + CACHE_BLOCK))
            return 0;
    }
    disk_write(disk, &commit, 1);
    return 0;
}

/* If another thread is at it, this waits instead. Lack of room is no failure. */
static int fill(struct decompressed_cache *self, const struct decompressed_object *object,
                uint32_t number, struct error *error)
{
    struct disk *disk = cache_disk(self->cache);
    uint64_t capacity = disk ? disk_capacity(disk) : 0;
    if (self->filled_bytes + object->size > capacity)
        warn_once(self);
    if (round_up(object->size + 1, CACHE_BLOCK) > capacity)
        return 0;
    int result = begin_fill(self, commit_record_key(object).slot);
    if (result <= 0)
        return result < 0 ? error_set(error, result, "interrupted") : 0;
    cache_policy(self->cache)->now++;
    result = write_blocks(disk, object, number, error);
    self->filled_bytes += object->size;

    LOCKED(&self->mutex);
    u64_map_remove(&self->filling, commit_record_key(object).slot);
    pthread_cond_broadcast(&self->filled);
    return result;
}

int decompressed_cache_read(struct decompressed_cache *self,
                            const struct decompressed_object *object,
                            const struct read_range *ranges, size_t count, struct error *error)
{
    if (read_blocks(self->cache, object, ranges, count))
        return 1;
    TRY(fill(self, object, ranges[0].object, error));
    return read_blocks(self->cache, object, ranges, count);
}

void decompressed_cache_evict(struct decompressed_cache *self,
                              const struct decompressed_object *object)
{
    struct disk *disk = cache_disk(self->cache);
    if (disk)
        disk_remove(disk, commit_record_key(object).slot);
}
