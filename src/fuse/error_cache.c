#include "fuse/error_cache.h"

#include <errno.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/number.h"

enum {
    SLOW_US = 100 * 1000,
    LIFE_MS = 500,
};

void error_cache_add(struct error_cache *error_cache, struct cached_error cached_error,
                     int64_t began_us)
{
    if (cached_error.failure != -EIO || clock_us() - began_us < SLOW_US)
        return;
    LOCKED(&error_cache->mutex);
    error_cache->until_ms = cached_error.until_ms = clock_ms() + LIFE_MS;
    error_cache->latest[error_cache->count++ % COUNT_OF(error_cache->latest)] = cached_error;
}

int error_cache_find(struct error_cache *error_cache, uint64_t id, uint64_t offset)
{
    int64_t now = clock_ms();
    if (now >= error_cache->until_ms)
        return 0;
    LOCKED(&error_cache->mutex);
    for (size_t i = 0; i < COUNT_OF(error_cache->latest); i++) {
        const struct cached_error *cached_error = &error_cache->latest[i];
        if (cached_error->id == id && now < cached_error->until_ms &&
            offset >= cached_error->start && offset < cached_error->end)
            return cached_error->failure;
    }
    return 0;
}

void error_cache_drop(struct error_cache *error_cache, uint64_t id)
{
    if (clock_ms() >= error_cache->until_ms)
        return;
    LOCKED(&error_cache->mutex);
    for (size_t i = 0; i < COUNT_OF(error_cache->latest); i++) {
        if (error_cache->latest[i].id == id)
            error_cache->latest[i].until_ms = 0;
    }
}
