#include "fuse/error_cache.h"

#include <errno.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/number.h"

enum {
    SLOW_US = 100 * 1000,
    LIFE_MS = 500,
};

void error_cache_add(struct error_cache *cache, struct cached_error entry, int64_t began_us)
{
    if (entry.failure != -EIO || clock_us() - began_us < SLOW_US)
        return;
    LOCKED(&cache->mutex);
    cache->until_ms = entry.until_ms = clock_ms() + LIFE_MS;
    cache->latest[cache->count++ % COUNT_OF(cache->latest)] = entry;
}

int error_cache_find(struct error_cache *cache, uint64_t id, uint64_t offset)
{
    int64_t now = clock_ms();
    if (now >= cache->until_ms)
        return 0;
    LOCKED(&cache->mutex);
    for (size_t i = 0; i < COUNT_OF(cache->latest); i++) {
        const struct cached_error *entry = &cache->latest[i];
        if (entry->id == id && now < entry->until_ms && offset >= entry->start &&
            offset < entry->end)
            return entry->failure;
    }
    return 0;
}

void error_cache_drop(struct error_cache *cache, uint64_t id)
{
    if (clock_ms() >= cache->until_ms)
        return;
    LOCKED(&cache->mutex);
    for (size_t i = 0; i < COUNT_OF(cache->latest); i++) {
        if (cache->latest[i].id == id)
            cache->latest[i].until_ms = 0;
    }
}
