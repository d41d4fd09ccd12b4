/* A generation is a version as the kernel knows it. Its serial number is part of its nodes' ids, so
 * what the kernel caches under an id never goes stale. It lives while it is current, a call uses
 * it, or the kernel remembers one of its nodes. Any thread may call these. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "base/buffer.h"
#include "base/path.h"
#include "batch/readahead.h"
#include "session/file_list.h"

enum {
    GENERATION_SERIAL_BITS = 24
};

struct generation {
    struct generations *owner;
    uint32_t serial;
    struct dataset *dataset;
    struct readahead *readahead;
    struct bitset preloaded; /* files whose content the kernel was given at an open */
    atomic_bool is_behind;   /* the source has changed since */
    _Atomic uint64_t references;
    pthread_mutex_t file_lists_mutex;
    struct file_list *file_lists[FILE_LIST_KIND_COUNT]; /* made when first wanted */
    LIST_ENTRY(generation) link;

    /* These are for the invalidator. */
    atomic_bool is_old;
    atomic_bool was_used; /* while old, since the invalidator last looked */
    bool is_invalidated;
    struct bitset named; /* nodes whose names the kernel may hold */
    pthread_mutex_t missing_mutex;
    struct buffer missing; /* paths that were looked up and missing while old, each after a NUL */
};

struct generations {
    pthread_mutex_t mutex;
    struct generation *current;
    uint32_t next_serial;
    LIST_HEAD(, generation) all;
};

void generations_start(struct generations *generations);

/* Frees them all, since the kernel forgets no nodes at an unmount. */
void generations_end(struct generations *generations);

/* Makes `dataset` the current generation's, in one step. */
int generations_advance(struct generations *generations, struct dataset *dataset);

/* These two add a reference. The second gives NULL for a generation that is gone. */
struct generation *generations_current(struct generations *generations);
struct generation *generations_find(struct generations *generations, uint32_t serial);

/* Drops a reference to `generation`, and adds one to the next older. NULL after the oldest. */
struct generation *generation_next_older(struct generation *generation);

/* The kernel caches that a name is missing, too. An old generation keeps up to 16 MiB of those. */
void generation_add_missing(struct generation *generation, struct slice path);
bool generation_take_missing(struct generation *generation, struct path *path);

struct generation *generation_ref(struct generation *generation);
void generation_drop(struct generation *generation, uint64_t count);

static inline void generation_unref(struct generation *generation)
{
    generation_drop(generation, 1);
}
DEFINE_CLEANUP(struct generation, generation_unref)
