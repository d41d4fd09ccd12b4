/* One remote object as an input, read through the cache, which it fills. */
#pragma once

#include "base/input.h"
#include "cache/caching_reader.h"
#include "io/sequential.h"

struct object_input {
    struct input base;
    struct object object;
    struct reader *reader;
    /* Whether reads fetch only themselves; if not, they stream from the last long jump on. */
    bool no_readahead;
    int failure; /* the latest, for callers that pass over errors */
    struct sequential_run run;
    uint64_t last_block;
    struct buffer short_reads; /* struct read_range: those that may be cached as less than blocks */
};

/* The input must not move until it is closed. Its object's texts must last as long. */
int object_input_open(struct object_input *input, const struct object *object,
                      const struct caching *caching);
void object_input_close(struct object_input *input);

/* Drops what has been cached of the object, so that a bad answer does not fail every later scan. */
void object_input_evict(struct object_input *input);

/* Starts on a range, for a later read that is of exactly it, or streams from byte 0. */
void object_input_hint(struct object_input *input, uint64_t offset, uint32_t size);
