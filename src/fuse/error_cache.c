#include "fuse/error_cache.h"

#include <errno.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/number.h"

enum {
    SLOW_US = 100 * 1000,
    LIFE_MS = 500,
};

void echoes_add(struct echoes *echoes, struct echo echo, int64_t began_us)
{
    if (echo.failure != -EIO || clock_us() - began_us < SLOW_US)
        return;
    LOCKED(&echoes->mutex);
    echoes->until_ms = echo.until_ms = clock_ms() + LIFE_MS;
    echoes->latest[echoes->count++ % COUNT_OF(echoes->latest)] = echo;
}

int echoes_find(struct echoes *echoes, uint64_t id, uint64_t offset)
{
    int64_t now = clock_ms();
    if (now >= echoes->until_ms)
        return 0;
    LOCKED(&echoes->mutex);
    for (size_t i = 0; i < COUNT_OF(echoes->latest); i++) {
        const struct echo *echo = &echoes->latest[i];
        if (echo->id == id && now < echo->until_ms && offset >= echo->start && offset < echo->end)
            return echo->failure;
    }
    return 0;
}

void echoes_drop(struct echoes *echoes, uint64_t id)
{
    if (clock_ms() >= echoes->until_ms)
        return;
    LOCKED(&echoes->mutex);
    for (size_t i = 0; i < COUNT_OF(echoes->latest); i++) {
        if (echoes->latest[i].id == id)
            echoes->latest[i].until_ms = 0;
    }
}
