/* A read sends for all of its misses first, then copies what is at hand, and only then waits. */
#include "cache/caching_reader.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/patience.h"
#include "base/scatter.h"
#include "cache/lookup.h"
#include "source/copies.h"

#define AHEAD_STEP (4 * MIB)

enum {
    REACH = 8,
    DISK_GROUP = 256,
};

struct caching_reader {
    struct reader base;
    struct caching caching;
    struct appetite appetite;
    struct reader *local;
};

static struct object object_of(const struct caching_reader *reader, uint32_t number)
{
    return reader->appetite.catalog.find(reader->appetite.catalog.context, number);
}

static bool bypasses(const struct caching_reader *reader, uint32_t object)
{
    if (!reader->local)
        return false;
    struct object described = object_of(reader, object);
    return !caching_takes(&reader->caching, &described);
}

/* One call's ranges, sorted out. */
struct job {
    struct caching_reader *reader;
    enum lookup_purpose purpose;
    int64_t deadline_ms;
    struct error *error;
    struct buffer parts;   /* struct part_of_read */
    struct buffer others;  /* struct read_range, for the local reader */
    struct buffer unbound; /* uint32_t */
    size_t needed_unbound;
};

static struct part_of_read *parts_of(const struct job *job)
{
    return (struct part_of_read *)job->parts.data;
}

static size_t part_count(const struct job *job)
{
    return job->parts.size / sizeof(struct part_of_read);
}

static void cleanup_end_job(struct job *job)
{
    if (part_count(job) > 0)
        lookup_release(job->reader->caching.cache, parts_of(job), part_count(job));
    buffer_release(&job->parts);
    buffer_release(&job->others);
    buffer_release(&job->unbound);
}

static int note_unbound(struct job *job, const struct read_range *range)
{
    size_t count = job->unbound.size / sizeof(uint32_t);
    for (size_t i = 0; i < count; i++) {
        if (((const uint32_t *)job->unbound.data)[i] == range->object)
            return 0;
    }
    if (range->destination || job->purpose == LOOKUP_PREFETCH)
        job->needed_unbound = count + 1;
    return buffer_append(&job->unbound, &range->object, sizeof(range->object));
}

/* It grows in large steps, so that its requests are large. */
static struct read_range range_ahead(const struct read_range *range)
{
    uint64_t start = range->offset + range->size;
    uint64_t end = start + range->ahead;
    if (range->ahead < range->file.after)
        end = MAX(start, end - end % (range->ahead < 2 * AHEAD_STEP ? CACHE_BLOCK : AHEAD_STEP));
    struct margins file = margins_within(range->offset - range->file.before,
                                         MAX(end, start + range->file.after), start, end - start);
    return (struct read_range){range->object, (uint32_t)(end - start), start, NULL, file, file, 0};
}

static int sort_out(struct job *job, const struct read_range *ranges, size_t count)
{
    job->parts.size = job->others.size = job->unbound.size = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (const struct read_range *range = ranges; range < ranges + count; range++) {
            struct binding binding;
            if (pass == 1 && range->ahead == 0)
                continue;
            struct read_range taken = pass == 0 ? *range : range_ahead(range);
            if (bypasses(job->reader, range->object))
                TRY(pass == 0 ? buffer_append(&job->others, range, sizeof(*range)) : 0);
            else if (bindings_find(job->reader->appetite.bindings, range->object, &binding))
                TRY(lookup_cut(&taken, &binding, &job->parts));
            else
                TRY(note_unbound(job, &taken));
        }
    }
    return 0;
}

static int begin_job(struct job *job, const struct read_range *ranges, size_t count)
{
    struct appetite *appetite = &job->reader->appetite;
    int result = sort_out(job, ranges, count);
    if (result == 0 && job->unbound.size > 0) {
        TRY(bindings_make(appetite->bindings, (const uint32_t *)job->unbound.data,
                          job->unbound.size / sizeof(uint32_t), job->needed_unbound,
                          job->deadline_ms, job->error));
        job->needed_unbound = 0;
        result = sort_out(job, ranges, count);
    }
    if (result == 0 && job->needed_unbound > 0)
        result = -ESTALE;
    if (result == 0 && part_count(job) > 0)
        result = lookup_run(appetite, parts_of(job), part_count(job), job->purpose);
    if (result == -ENOSPC)
        return error_set(job->error, result, "the cache is full; see cache_size= and ram_size=");
    return result < 0 ? error_system(job->error, result, "reading through the cache") : 0;
}

static void copy_pieces(const struct job *job, bool that_came_later)
{
    struct scatter scatter = {0};
    for (const struct part_of_read *part = parts_of(job); part < parts_of(job) + part_count(job);
         part++) {
        if (part->piece && part->had_to_wait == that_came_later)
            scatter_add(&scatter, part->piece->data + part->range.skipped, part->destination,
                        part->size);
    }
    scatter_flush(&scatter);
}

/* Leaves a disk offset only in the parts whose records were damaged, and returns their number. */
static size_t read_records(const struct job *job)
{
    struct disk_read reads[DISK_GROUP];
    struct part_of_read *owners[DISK_GROUP];
    struct served served = {0};
    size_t damaged_count = 0;
    for (size_t next = 0; next < part_count(job);) {
        size_t count = 0;
        for (; next < part_count(job) && count < DISK_GROUP; next++) {
            struct part_of_read *part = owners[count] = &parts_of(job)[next];
            if (part->disk_offset != 0)
                reads[count++] = (struct disk_read){part->slot, part->range, part->disk_offset,
                                                    part->destination, false};
        }
        if (count > 0)
            disk_read(job->reader->caching.cache->disk, reads, count);
        for (size_t i = 0; i < count; i++) {
            served.hits += reads[i].is_sound;
            served.bytes += reads[i].is_sound ? reads[i].range.size : 0;
            if (reads[i].is_sound || !reads[i].destination)
                owners[i]->disk_offset = 0;
            damaged_count += owners[i]->disk_offset != 0;
        }
    }
    counters_add_served(TIER_DISK, served.hits, served.bytes);
    return damaged_count;
}

static int send_for_damaged(const struct job *job)
{
    for (struct part_of_read *part = parts_of(job); part < parts_of(job) + part_count(job);
         part++) {
        if (part->disk_offset == 0)
            continue;
        if (lookup_run(&job->reader->appetite, part, 1, LOOKUP_READ_PAST_DISK) < 0)
            return error_no_memory(job->error);
        part->had_to_wait = true;
    }
    return 0;
}

static int await_piece(const struct job *job, const struct piece *piece)
{
    struct cache *cache = job->reader->caching.cache;
    while (piece->state == PIECE_COMING || (job->purpose == LOOKUP_PREFETCH && piece->awaits_disk))
        TRY(patience_wait(&cache->changed, &cache->mutex, job->deadline_ms));
    return 0;
}

/* Returns the first part that is left waiting, or NULL. */
static const struct part_of_read *await_pieces(const struct job *job, int *why)
{
    LOCKED(&job->reader->caching.cache->mutex);
    for (const struct part_of_read *part = parts_of(job); part < parts_of(job) + part_count(job);
         part++) {
        if (part->piece && (*why = await_piece(job, part->piece)) < 0)
            return part;
    }
    return NULL;
}

/* Every object that has changed is noted, so that one more try with `continue` succeeds. */
static int judge_pieces(const struct job *job)
{
    struct bindings *bindings = job->reader->appetite.bindings;
    int result = 0;
    const struct part_of_read *late = await_pieces(job, &result);
    if (late)
        return bindings_report(
            bindings, late->object, result,
            result == -EINTR ? "interrupted" : "timed out: the source does not answer", job->error);
    for (const struct part_of_read *part = parts_of(job); part < parts_of(job) + part_count(job);
         part++) {
        if (part->piece && part->piece->state == PIECE_FAILED)
            result = bindings_report(bindings, part->object, part->piece->failure,
                                     part->piece->cause, job->error);
    }
    return result;
}

/* A request's own timeout comes a moment sooner, and knows the cause. */
static int64_t deadline_of(const struct caching_reader *reader)
{
    return clock_us() / 1000 + reader->caching.timeout_ms + 50;
}

static void count_demand(struct caching_reader *reader, const struct read_range *ranges,
                         size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && ranges[i].destination; i++)
        bytes += ranges[i].size;
    cache_policy(reader->caching.cache)->now += bytes;
    if (reader->appetite.cold_spell_left > 0)
        reader->appetite.cold_spell_left -= (int64_t)count;
}

static int caching_read(struct reader *base, const struct read_range *ranges, size_t count,
                        struct error *error)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    AUTO(end_job)
    struct job job = {.reader = reader, .deadline_ms = deadline_of(reader), .error = error};
    count_demand(reader, ranges, count);
    TRY(begin_job(&job, ranges, count));
    copy_pieces(&job, false);
    if (read_records(&job) > 0)
        TRY(send_for_damaged(&job));
    if (job.others.size > 0)
        TRY(reader->local->operations->read(reader->local,
                                            (const struct read_range *)job.others.data,
                                            job.others.size / sizeof(*ranges), error));
    TRY(judge_pieces(&job));
    copy_pieces(&job, true);
    return 0;
}

static int caching_prefetch(struct reader *base, const struct read_range *ranges, size_t count,
                            struct error *error)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    AUTO(end_job)
    struct job job = {
        .reader = reader, .purpose = LOOKUP_PREFETCH, .deadline_ms = INT64_MAX, .error = error};
    TRY(begin_job(&job, ranges, count));
    if (job.others.size > 0)
        TRY(reader->local->operations->prefetch(reader->local,
                                                (const struct read_range *)job.others.data,
                                                job.others.size / sizeof(*ranges), error));
    return judge_pieces(&job);
}

static bool caching_locate(struct reader *base, const struct read_range *range, struct place *place)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    if (bypasses(reader, range->object))
        return reader->local->operations->locate(reader->local, range, place);
    struct disk *disk = cache_disk(reader->caching.cache);
    struct binding binding;
    AUTO(buffer_release) struct buffer parts = {0};
    if (!disk || range->size == 0 ||
        !bindings_find(reader->appetite.bindings, range->object, &binding))
        return false;
    struct read_range first = *range;
    first.size = (uint32_t)MIN(range->size, CACHE_BLOCK - range->offset % CACHE_BLOCK);
    if (first.size < range->size)
        first.file.after = first.wanted.after = 0;
    if (lookup_cut(&first, &binding, &parts) < 0 ||
        !lookup_on_disk(disk, (struct part_of_read *)parts.data))
        return false;
    const struct part_of_read *part = (const struct part_of_read *)parts.data;
    *place = (struct place){
        PLACE_CACHE,        part->size, part->disk_offset, part->range.key, part->range.record_size,
        part->range.skipped};
    cache_policy(reader->caching.cache)->now += part->size;
    return true;
}

static int ask_source(struct caching_reader *reader, uint32_t number, struct error *error)
{
    struct copy copy = {.object = object_of(reader, number)};
    copies_judge(&copy, 1, deadline_of(reader));
    AUTO(free) char *cause = copy.cause;
    return copy.result < 0
               ? bindings_report(reader->appetite.bindings, number, copy.result, cause, error)
               : 0;
}

/* A loose file on a slow disk would cost the very round trip that the cache is there to save. */
static int caching_check(struct reader *base, uint32_t object, struct error *error)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    TRY(bindings_check(reader->appetite.bindings, object, error));
    if (!reader->local && !reader->caching.ignores_changes)
        return 0;
    struct object described = object_of(reader, object);
    if (described.source->site)
        return reader->caching.ignores_changes && described.is_archive
                   ? ask_source(reader, object, error)
                   : 0;
    if (reader->caching.fronts_local && !described.is_archive)
        return 0;
    return reader->local ? reader->local->operations->check(reader->local, object, error) : 0;
}

static bool caching_is_cold(struct reader *base)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    const struct disk *disk = cache_disk(reader->caching.cache);
    return reader->appetite.cold_spell_left > 0 || (disk && disk_is_cold(disk)) ||
           (reader->local && reader->local->operations->is_cold(reader->local));
}

static void caching_forget(struct reader *base)
{
    bindings_mend(((struct caching_reader *)base)->appetite.bindings);
}

static void caching_retire(struct reader *base)
{
    struct reader *local = ((struct caching_reader *)base)->local;
    if (local)
        local->operations->retire(local);
}

static void caching_free(struct reader *base)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    if (reader->local)
        reader->local->operations->free(reader->local);
    bindings_free(reader->appetite.bindings);
    free(reader);
}

int caching_reader_create(struct object_catalog catalog, const struct caching *caching,
                          struct reader *local, struct reader **reader)
{
    static const struct reader_operations operations = {
        .check = caching_check,
        .read = caching_read,
        .prefetch = caching_prefetch,
        .locate = caching_locate,
        .is_cold = caching_is_cold,
        .forget = caching_forget,
        .retire = caching_retire,
        .free = caching_free,
    };
    AUTO(free) struct caching_reader *created = malloc(sizeof(*created));
    struct bindings *bindings = NULL;
    if (!created ||
        bindings_create(catalog, caching->cache, caching->ignores_changes, &bindings) < 0) {
        if (local)
            local->operations->free(local);
        return -ENOMEM;
    }
    *created = (struct caching_reader){
        .base = {&operations, REACH},
        .caching = *caching,
        .appetite = {caching->cache, catalog, bindings, caching->dataset_bytes, 0, 1 /* cold */},
        .local = local,
    };
    *reader = &TAKE(created)->base;
    return 0;
}
