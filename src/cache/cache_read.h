/* One call's way through the cache. Private to the caching reader and the service for peers. */
#pragma once

#include "cache/caching_reader.h"
#include "cache/lookup.h"

struct caching_reader {
    struct reader base;
    struct caching caching;
    struct appetite appetite;
    struct reader *local;

    pthread_mutex_t names_mutex;
    struct key_table numbers; /* of objects, plus one, by the names that peers use */
    uint32_t named_count;
};

static inline struct object caching_object(const struct caching_reader *reader, uint32_t number)
{
    return reader->appetite.catalog.find(reader->appetite.catalog.context, number);
}

/* Whether the object is the local reader's alone. */
bool caching_bypasses(const struct caching_reader *reader, uint32_t object);

/* The caller sets the first four, and zeroes the rest. */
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

static inline struct part_of_read *job_parts(const struct job *job)
{
    return (struct part_of_read *)job->parts.data;
}

/* A job does one of these, as a reader's operation of that name would. */
int job_read(struct job *job, const struct read_range *ranges, size_t count);
int job_prefetch(struct job *job, const struct read_range *ranges, size_t count);

void job_end(struct job *job);

static inline void cleanup_job_end(struct job *job)
{
    job_end(job);
}
