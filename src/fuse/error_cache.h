/* When a read into the page cache fails, the kernel asks again at once, which would double the time
 * that a reader waits on a dead store. So for a moment, the same bytes of the same node fail in the
 * same way. Any thread may call these. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

struct cached_error {
    uint64_t id;
    uint64_t start;
    uint64_t end;
    int64_t until_ms;
    int failure;
};

/* Starts zeroed, but for the mutex. */
struct error_cache {
    pthread_mutex_t mutex;
    _Atomic int64_t until_ms; /* of the latest */
    unsigned count;
    struct cached_error latest[1024];
};

/* Keeps a failure that took long, since `began_us` on clock_us. */
void error_cache_add(struct error_cache *cache, struct cached_error entry, int64_t began_us);

/* The failure to repeat, or 0. */
int error_cache_find(struct error_cache *cache, uint64_t id, uint64_t offset);

/* Forgets the node's failures, so that a new open tries the source again. */
void error_cache_drop(struct error_cache *cache, uint64_t id);
