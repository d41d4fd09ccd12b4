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

static size_t part_count(const struct cache_read *job)
{
    return job->parts.size / sizeof(struct block_read);
}

void cache_read_end(struct cache_read *job)
{
    if (part_count(job) > 0)
        lookup_release(job->reader->caching.cache, cache_read_parts(job), part_count(job),
                       job->purpose);
    buffer_release(&job->parts);
    buffer_release(&job->others);
    buffer_release(&job->unbound);
}

static int note_unbound(struct cache_read *job, struct u64_map *noted,
                        const struct read_range *range)
{
    uint64_t key =
        (range->object + 1ULL) << 32 | (uint32_t)hash_bytes(&range->object, sizeof(range->object));
    if (u64_map_find(noted, key) != 0)
        return 0;
    TRY(u64_map_set(noted, key, 1));
    if (range->destination || job->purpose == LOOKUP_PREFETCH)
        job->needed_unbound = noted->count;
    return buffer_append(&job->unbound, &range->object, sizeof(range->object));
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

static int cut_what_follows(struct cache_read *job, const struct read_range *range)
{
    struct object_version binding;
    if (range->ahead == 0 || caching_bypasses(job->reader, range->object) ||
        !object_versions_find(job->reader->fetch_policy.object_versions, range->object, &binding))
        return 0;
    struct read_range ahead = range_ahead(range);
    return lookup_cut(&ahead, &binding, &job->parts);
}

/* What is only fetched ahead comes after all that was asked for. */
static int sort_out(struct cache_read *job, const struct read_range *ranges, size_t count)
{
    AUTO(u64_map_release) struct u64_map noted = {0};
    job->parts.size = job->others.size = job->unbound.size = 0;
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        struct object_version binding;
        if (caching_bypasses(job->reader, range->object))
            TRY(buffer_append(&job->others, range, sizeof(*range)));
        else if (object_versions_find(job->reader->fetch_policy.object_versions, range->object,
                                      &binding))
            TRY(lookup_cut(range, &binding, &job->parts));
        else
            TRY(note_unbound(job, &noted, range));
    }
    for (size_t i = 0; i < count; i++)
        TRY(cut_what_follows(job, &ranges[i]));
    return 0;
}

static int begin_job(struct cache_read *job, const struct read_range *ranges, size_t count)
{
    struct fetch_policy *fetch_policy = &job->reader->fetch_policy;
    int result = sort_out(job, ranges, count);
    if (result == 0 && job->unbound.size > 0) {
        TRY(object_versions_make(fetch_policy->object_versions, (const uint32_t *)job->unbound.data,
                                 job->unbound.size / sizeof(uint32_t), job->needed_unbound,
                                 job->deadline_ms, job->error));
        job->needed_unbound = 0;
        result = sort_out(job, ranges, count);
    }
    if (result == 0 && job->needed_unbound > 0)
        result = -ESTALE;
    if (result == 0 && part_count(job) > 0)
        result = lookup_run(fetch_policy, cache_read_parts(job), part_count(job), job->purpose);
    if (result == -ENOSPC)
        return error_set(job->error, result, "the cache is full; see cache_size= and ram_size=");
    return result < 0 ? error_system(job->error, result, "reading through the cache") : 0;
}

static void copy_pieces(const struct cache_read *job, bool that_came_later)
{
    struct multicopy multicopy = {0};
    for (const struct block_read *part = cache_read_parts(job);
         part < cache_read_parts(job) + part_count(job); part++) {
        if (part->piece && part->had_to_wait == that_came_later)
            multicopy_add(&multicopy, part->piece->data + part->range.skipped, part->destination,
                          part->size);
    }
    multicopy_flush(&multicopy);
}

/* Leaves a disk offset only in the parts whose records were damaged, and returns their number. */
static size_t read_records(const struct cache_read *job)
{
    struct disk_read reads[DISK_GROUP];
    struct block_read *owners[DISK_GROUP];
    struct served served = {0};
    size_t damaged_count = 0;
    for (size_t next = 0; next < part_count(job);) {
        size_t count = 0;
        for (; next < part_count(job) && count < DISK_GROUP; next++) {
            struct block_read *part = owners[count] = &cache_read_parts(job)[next];
            if (part->disk_offset != 0)
                reads[count++] = (struct disk_read){part->slot, part->range, part->disk_offset,
                                                    part->destination, false};
        }
        if (count > 0)
            disk_read(job->reader->caching.cache->disk, reads, count);
        for (size_t i = 0; i < count; i++) {
            served.hits += reads[i].is_valid;
            served.bytes += reads[i].is_valid ? reads[i].range.size : 0;
            if (reads[i].is_valid || !reads[i].destination)
                owners[i]->disk_offset = 0;
            damaged_count += owners[i]->disk_offset != 0;
        }
    }
    if (job->purpose != LOOKUP_FOR_PEER)
        counters_add_served(TIER_DISK, served.hits, served.bytes);
    return damaged_count;
}

static int refetch_corrupt(const struct cache_read *job)
{
    for (struct block_read *part = cache_read_parts(job);
         part < cache_read_parts(job) + part_count(job); part++) {
        if (part->disk_offset == 0)
            continue;
        part->disk_offset = 0;
        part->skips_disk = true;
        int result = lookup_run(&job->reader->fetch_policy, part, 1, job->purpose);
        if (result < 0)
            return error_system(job->error, result, "reading through the cache");
        part->had_to_wait = true;
    }
    return 0;
}

static int await_piece(const struct cache_read *job, struct cache_entry *piece)
{
    struct cache *cache = job->reader->caching.cache;
    piece->is_awaited = true;
    while (piece->state == PIECE_COMING || (job->purpose == LOOKUP_PREFETCH && piece->awaits_disk))
        TRY(cancel_cond_wait(&cache->changed, &cache->mutex, job->deadline_ms));
    return 0;
}

/* Returns a part that is left waiting, or NULL. The last usually comes last, so starting there
 * saves being woken for each. */
static const struct block_read *await_pieces(const struct cache_read *job, int *why)
{
    LOCKED(&job->reader->caching.cache->mutex);
    for (size_t i = part_count(job); i-- > 0;) {
        const struct block_read *part = &cache_read_parts(job)[i];
        if (part->piece && (*why = await_piece(job, part->piece)) < 0)
            return part;
    }
    return NULL;
}

/* Every object that has changed is noted, so that one more try with `continue` succeeds. */
static int judge_pieces(const struct cache_read *job)
{
    struct object_versions *object_versions = job->reader->fetch_policy.object_versions;
    int result = 0;
    const struct block_read *late = await_pieces(job, &result);
    if (late)
        return object_versions_report(
            object_versions, late->object, result,
            result == -EINTR ? "interrupted" : "timed out: the source does not answer", job->error);
    for (const struct block_read *part = cache_read_parts(job);
         part < cache_read_parts(job) + part_count(job); part++) {
        if (part->piece && part->piece->state == PIECE_FAILED)
            result = object_versions_report(object_versions, part->object, part->piece->failure,
                                            part->piece->cause, job->error);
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
    if (reader->fetch_policy.async_countdown_left > 0)
        reader->fetch_policy.async_countdown_left -= (int64_t)count;
}

int cache_read_read(struct cache_read *job, const struct read_range *ranges, size_t count)
{
    struct reader *local = job->reader->local;
    count_demand(job->reader, ranges, count);
    TRY(begin_job(job, ranges, count));
    copy_pieces(job, false);
    if (read_records(job) > 0)
        TRY(refetch_corrupt(job));
    if (job->others.size > 0)
        TRY(local->operations->read(local, (const struct read_range *)job->others.data,
                                    job->others.size / sizeof(*ranges), job->error));
    TRY(judge_pieces(job));
    copy_pieces(job, true);
    return 0;
}

int cache_read_prefetch(struct cache_read *job, const struct read_range *ranges, size_t count)
{
    struct reader *local = job->reader->local;
    TRY(begin_job(job, ranges, count));
    if (job->others.size > 0)
        TRY(local->operations->prefetch(local, (const struct read_range *)job->others.data,
                                        job->others.size / sizeof(*ranges), job->error));
    return judge_pieces(job);
}
