/* One call's way through the cache. Private to the caching reader and the service for peers. */
#pragma once

#include "cache/caching_reader.h"
#include "cache/lookup.h"

struct caching_reader {
    struct reader base;
    struct caching caching;
    struct lookup_ctx ctx;
    struct reader *local;

    pthread_mutex_t names_mutex;
    struct u64_map numbers; /* of objects, plus one, by the names that peers use */
    uint32_t named_count;
};

static inline struct object caching_object(const struct caching_reader *reader, uint32_t number)
{
    return reader->ctx.catalog.find(reader->ctx.catalog.context, number);
}

/* Whether the object is the local reader's alone. */
bool caching_bypasses(const struct caching_reader *reader, uint32_t object);

/* The caller sets the first four, and zeroes the rest. */
struct cache_read {
    struct caching_reader *reader;
    enum lookup_purpose purpose;
    int64_t deadline_ms;
    struct error *error;
    struct buffer parts;   /* struct block_read */
    struct buffer others;  /* struct read_range, for the local reader */
    struct buffer unbound; /* uint32_t */
    size_t needed_unbound;
};

static inline struct block_read *cache_read_parts(const struct cache_read *read)
{
    return (struct block_read *)read->parts.data;
}

/* A read does one of these, as a reader's operation of that name would. */
int cache_read_read(struct cache_read *read, const struct read_range *ranges, size_t count);
int cache_read_prefetch(struct cache_read *read, const struct read_range *ranges, size_t count);

void cache_read_end(struct cache_read *read);

static inline void cleanup_cache_read_end(struct cache_read *read)
{
    cache_read_end(read);
}
