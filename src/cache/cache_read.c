/* A read sends for all of its misses first, then copies what is at hand, and only then waits. */
#include "cache/cache_read.h"

#include "base/cancel.h"
#include "base/lock.h"
#include "io/multicopy.h"

#define AHEAD_STEP (4 * MIB)

enum {
    DISK_GROUP = 256
};

bool caching_bypasses(const struct caching_reader *reader, uint32_t object)
{
    if (!reader->local)
        return false;
    struct object described = caching_object(reader, object);
    return !caching_takes(&reader->caching, &described);
}

static size_t part_count(const struct cache_read *read)
{
    return read->parts.size / sizeof(struct block_read);
}

void cache_read_end(struct cache_read *read)
{
    if (part_count(read) > 0)
        lookup_release(read->reader->caching.cache, cache_read_parts(read), part_count(read),
                       read->purpose);
    buffer_release(&read->parts);
    buffer_release(&read->others);
    buffer_release(&read->unbound);
}

static int note_unbound(struct cache_read *read, struct u64_map *noted,
                        const struct read_range *range)
{
    uint64_t key =
        (range->object + 1ULL) << 32 | (uint32_t)hash_bytes(&range->object, sizeof(range->object));
    if (u64_map_find(noted, key) != 0)
        return 0;
    TRY(u64_map_set(noted, key, 1));
    if (range->destination || read->purpose == LOOKUP_PREFETCH)
        read->needed_unbound = noted->count;
    return buffer_append(&read->unbound, &range->object, sizeof(range->object));
}

/* It grows in large steps, so that its requests are large. */
static struct read_range range_ahead(const struct read_range *range)
{
    uint64_t start = range->offset + range->size;
    uint64_t end = start + range->ahead;
    if (range->ahead < range->file.after)
        end = MAX(start, end - end % (range->ahead < 2 * AHEAD_STEP ? CACHE_BLOCK : AHEAD_STEP));
    struct context_range file =
        context_range_within(range->offset - range->file.before,
                             MAX(end, start + range->file.after), start, end - start);
    return (struct read_range){range->object, (uint32_t)(end - start), start, NULL, file, file, 0};
}

static int cut_what_follows(struct cache_read *read, const struct read_range *range)
{
    struct object_version version;
    if (range->ahead == 0 || caching_bypasses(read->reader, range->object) ||
        !object_versions_find(read->reader->ctx.versions, range->object, &version))
        return 0;
    struct read_range ahead = range_ahead(range);
    return lookup_cut(&ahead, &version, &read->parts);
}

/* What is only fetched ahead comes after all that was asked for. */
static int classify(struct cache_read *read, const struct read_range *ranges, size_t count)
{
    AUTO(u64_map_release) struct u64_map noted = {0};
    read->parts.size = read->others.size = read->unbound.size = 0;
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        struct object_version version;
        if (caching_bypasses(read->reader, range->object))
            TRY(buffer_append(&read->others, range, sizeof(*range)));
        else if (object_versions_find(read->reader->ctx.versions, range->object, &version))
            TRY(lookup_cut(range, &version, &read->parts));
        else
            TRY(note_unbound(read, &noted, range));
    }
    for (size_t i = 0; i < count; i++)
        TRY(cut_what_follows(read, &ranges[i]));
    return 0;
}

static int start_read(struct cache_read *read, const struct read_range *ranges, size_t count)
{
    struct lookup_ctx *ctx = &read->reader->ctx;
    int result = classify(read, ranges, count);
    if (result == 0 && read->unbound.size > 0) {
        TRY(object_versions_sample(ctx->versions, (const uint32_t *)read->unbound.data,
                                   read->unbound.size / sizeof(uint32_t), read->needed_unbound,
                                   read->deadline_ms, read->error));
        read->needed_unbound = 0;
        result = classify(read, ranges, count);
    }
    if (result == 0 && read->needed_unbound > 0)
        result = -ESTALE;
    if (result == 0 && part_count(read) > 0)
        result = lookup_run(ctx, cache_read_parts(read), part_count(read), read->purpose);
    if (result == -ENOSPC)
        return error_set(read->error, result, "the cache is full; see cache_size= and ram_size=");
    return result < 0 ? error_system(read->error, result, "reading through the cache") : 0;
}

static void copy_entries(const struct cache_read *read, bool that_came_later)
{
    struct multicopy multicopy = {0};
    for (const struct block_read *part = cache_read_parts(read);
         part < cache_read_parts(read) + part_count(read); part++) {
        if (part->entry && part->had_to_wait == that_came_later)
            multicopy_add(&multicopy, part->entry->data + part->range.skipped, part->destination,
                          part->size);
    }
    multicopy_flush(&multicopy);
}

/* Leaves a disk offset only in the parts whose records were damaged, and returns their number. */
static size_t read_records(const struct cache_read *read)
{
    struct disk_read reads[DISK_GROUP];
    struct block_read *owners[DISK_GROUP];
    struct served served = {0};
    size_t damaged_count = 0;
    for (size_t next = 0; next < part_count(read);) {
        size_t count = 0;
        for (; next < part_count(read) && count < DISK_GROUP; next++) {
            struct block_read *part = owners[count] = &cache_read_parts(read)[next];
            if (part->disk_offset != 0)
                reads[count++] = (struct disk_read){part->slot, part->range, part->disk_offset,
                                                    part->destination, false};
        }
        if (count > 0)
            disk_read(read->reader->caching.cache->disk, reads, count);
        for (size_t i = 0; i < count; i++) {
            served.hits += reads[i].is_valid;
            served.bytes += reads[i].is_valid ? reads[i].range.size : 0;
            if (reads[i].is_valid || !reads[i].destination)
                owners[i]->disk_offset = 0;
            damaged_count += owners[i]->disk_offset != 0;
        }
    }
    if (read->purpose != LOOKUP_FOR_PEER)
        counters_add_served(TIER_DISK, served.hits, served.bytes);
    return damaged_count;
}

static int refetch_corrupt(const struct cache_read *read)
{
    for (struct block_read *part = cache_read_parts(read);
         part < cache_read_parts(read) + part_count(read); part++) {
        if (part->disk_offset == 0)
            continue;
        part->disk_offset = 0;
        part->skips_disk = true;
        int result = lookup_run(&read->reader->ctx, part, 1, read->purpose);
        if (result < 0)
            return error_system(read->error, result, "reading through the cache");
        part->had_to_wait = true;
    }
    return 0;
}

static int await_entry(const struct cache_read *read, struct cache_entry *entry)
{
    struct cache *cache = read->reader->caching.cache;
    entry->is_awaited = true;
    while (entry->state == ENTRY_PENDING ||
           (read->purpose == LOOKUP_PREFETCH && entry->awaits_disk))
        TRY(cancel_cond_wait(&cache->changed, &cache->mutex, read->deadline_ms));
    return 0;
}

/* Returns a part that is left waiting, or NULL. The last usually comes last, so starting there
 * saves being woken for each. */
static const struct block_read *await_entries(const struct cache_read *read, int *why)
{
    LOCKED(&read->reader->caching.cache->mutex);
    for (size_t i = part_count(read); i-- > 0;) {
        const struct block_read *part = &cache_read_parts(read)[i];
        if (part->entry && (*why = await_entry(read, part->entry)) < 0)
            return part;
    }
    return NULL;
}

/* Every object that has changed is noted, so that one more try with `continue` succeeds. */
static int await_and_report(const struct cache_read *read)
{
    struct object_versions *versions = read->reader->ctx.versions;
    int result = 0;
    const struct block_read *late = await_entries(read, &result);
    if (late)
        return object_versions_report(versions, late->object, result,
                                      result == -EINTR ? "interrupted"
                                                       : "timed out: the source does not answer",
                                      read->error);
    for (const struct block_read *part = cache_read_parts(read);
         part < cache_read_parts(read) + part_count(read); part++) {
        if (part->entry && part->entry->state == ENTRY_FAILED)
            result = object_versions_report(versions, part->object, part->entry->failure,
                                            part->entry->cause, read->error);
    }
    return result;
}

static void count_demand(struct caching_reader *reader, const struct read_range *ranges,
                         size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && ranges[i].destination; i++)
        bytes += ranges[i].size;
    cache_policy(reader->caching.cache)->now += bytes;
    if (reader->ctx.async_countdown_left > 0)
        reader->ctx.async_countdown_left -= (int64_t)count;
}

int cache_read_read(struct cache_read *read, const struct read_range *ranges, size_t count)
{
    struct reader *local = read->reader->local;
    count_demand(read->reader, ranges, count);
    TRY(start_read(read, ranges, count));
    copy_entries(read, false);
    if (read_records(read) > 0)
        TRY(refetch_corrupt(read));
    if (read->others.size > 0)
        TRY(local->operations->read(local, (const struct read_range *)read->others.data,
                                    read->others.size / sizeof(*ranges), read->error));
    TRY(await_and_report(read));
    copy_entries(read, true);
    return 0;
}

int cache_read_prefetch(struct cache_read *read, const struct read_range *ranges, size_t count)
{
    struct reader *local = read->reader->local;
    TRY(start_read(read, ranges, count));
    if (read->others.size > 0)
        TRY(local->operations->prefetch(local, (const struct read_range *)read->others.data,
                                        read->others.size / sizeof(*ranges), read->error));
    return await_and_report(read);
}
