#include "backend/validate.h"
#include "base/clock.h"
#include "cache/cache_read.h"

enum {
    READAHEAD_FACTOR = 8,
    /* A read may meet a replaced copy, and then a fetch of it that was already under way. */
    MOST_TRIES = 3,
};

/* A request's own timeout comes a moment sooner, and knows the cause. */
static int64_t deadline_of(const struct caching_reader *reader)
{
    return clock_us() / 1000 + reader->caching.timeout_ms + 50;
}

static int run_with_retries(struct cache_read blank,
                            int (*run)(struct cache_read *, const struct read_range *, size_t),
                            const struct read_range *ranges, size_t count)
{
    const struct object_versions *versions = blank.reader->ctx.versions;
    for (int tries = 1;; tries++) {
        uint64_t suspicions = object_versions_suspicions(versions);
        AUTO(cache_read_end) struct cache_read read = blank;
        int result = run(&read, ranges, count);
        if (result != -ESTALE || tries == MOST_TRIES ||
            object_versions_suspicions(versions) == suspicions)
            return result;
    }
}

static int caching_read(struct reader *base, const struct read_range *ranges, size_t count,
                        struct error *error)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    struct cache_read read = {.reader = reader, .deadline_ms = deadline_of(reader), .error = error};
    return run_with_retries(read, cache_read_read, ranges, count);
}

static int caching_prefetch(struct reader *base, const struct read_range *ranges, size_t count,
                            struct error *error)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    struct cache_read read = {
        .reader = reader, .purpose = LOOKUP_PREFETCH, .deadline_ms = INT64_MAX, .error = error};
    return run_with_retries(read, cache_read_prefetch, ranges, count);
}

static int caching_evict(struct reader *base, const struct read_range *ranges, size_t count,
                         struct error *error)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        struct object_version version;
        if (caching_bypasses(reader, range->object) ||
            !object_versions_find(reader->ctx.versions, range->object, &version))
            continue;
        bitset_add(&reader->ctx.avoids_peers, range->object);

        AUTO(buffer_release) struct buffer cut = {0};
        int result = lookup_cut(range, &version, &cut);
        const struct block_read *parts = (const struct block_read *)cut.data;
        for (size_t i = 0; i < cut.size / sizeof(*parts) && result == 0; i++)
            result = lookup_evict(reader->caching.cache, &parts[i], deadline_of(reader));
        if (result < 0)
            return object_versions_report(reader->ctx.versions, range->object, result,
                                          strerror(-result), error);
    }
    return 0;
}

static bool caching_locate(struct reader *base, const struct read_range *range, struct place *place)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    if (caching_bypasses(reader, range->object))
        return reader->local->operations->locate(reader->local, range, place);
    struct object_version version;
    AUTO(buffer_release) struct buffer parts = {0};
    if (!cache_disk(reader->caching.cache) || range->size == 0 ||
        !object_versions_find(reader->ctx.versions, range->object, &version))
        return false;
    struct read_range first = *range;
    first.size = (uint32_t)MIN(range->size, CACHE_BLOCK - range->offset % CACHE_BLOCK);
    if (first.size < range->size)
        first.file.after = first.wanted.after = 0;
    if (lookup_cut(&first, &version, &parts) < 0 ||
        !lookup_only_on_disk(reader->caching.cache, (struct block_read *)parts.data))
        return false;
    const struct block_read *part = (const struct block_read *)parts.data;
    *place = (struct place){
        PLACE_CACHE,        part->size, part->disk_offset, part->range.key, part->range.record_size,
        part->range.skipped};
    cache_policy(reader->caching.cache)->now += part->size;
    return true;
}

static int ask_source(struct caching_reader *reader, uint32_t number, struct error *error)
{
    struct copy copy = {.object = caching_object(reader, number)};
    validate_copies(&copy, 1, deadline_of(reader));
    AUTO(free) char *cause = copy.cause;
    return copy.result < 0
               ? object_versions_report(reader->ctx.versions, number, copy.result, cause, error)
               : 0;
}

/* A loose file on a slow disk would cost the very round trip that the cache is there to save. */
static int caching_check(struct reader *base, uint32_t object, struct error *error)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    TRY(object_versions_check(reader->ctx.versions, object, error));
    if (!reader->local && !reader->caching.ignores_changes)
        return 0;
    struct object described = caching_object(reader, object);
    if (source_is_remote(described.source))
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
    return reader->ctx.async_countdown_left > 0 || (disk && disk_is_cold(disk)) ||
           (reader->local && reader->local->operations->is_cold(reader->local));
}

static void caching_forget(struct reader *base)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    object_versions_clear_stale(reader->ctx.versions);
    if (reader->local)
        reader->local->operations->forget(reader->local);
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
    object_versions_free(reader->ctx.versions);
    bitset_release(&reader->ctx.avoids_peers);
    u64_map_release(&reader->numbers);
    free(reader);
}

int caching_reader_create(struct object_catalog catalog, const struct caching *caching,
                          struct reader *local, struct reader **reader)
{
    static const struct reader_operations operations = {
        .check = caching_check,
        .read = caching_read,
        .prefetch = caching_prefetch,
        .evict = caching_evict,
        .locate = caching_locate,
        .is_cold = caching_is_cold,
        .forget = caching_forget,
        .retire = caching_retire,
        .free = caching_free,
    };
    AUTO(free) struct caching_reader *created = malloc(sizeof(*created));
    struct object_versions *versions = NULL;
    if (!created ||
        object_versions_create(catalog, caching->cache, caching->ignores_changes, &versions) < 0) {
        if (local)
            local->operations->free(local);
        return -ENOMEM;
    }
    *created = (struct caching_reader){
        .base = {.operations = &operations, .readahead_factor = READAHEAD_FACTOR},
        .caching = *caching,
        .ctx = {.cache = caching->cache,
                .catalog = catalog,
                .versions = versions,
                .dataset_bytes = caching->dataset_bytes,
                .asks_peers = caching->asks_peers,
                .async_countdown_left = 1},
        .names_mutex = PTHREAD_MUTEX_INITIALIZER,
        .local = local,
    };
    if (bitset_start(&created->ctx.avoids_peers, catalog.count) < 0) {
        caching_free(&TAKE(created)->base);
        return -ENOMEM;
    }
    *reader = &TAKE(created)->base;
    return 0;
}
