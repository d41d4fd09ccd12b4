#include "base/scatter.h"

#include <string.h>

#include "base/number.h"

enum {
    LINE = 64,
    PAGE = 4096,
};

void scatter_flush(struct scatter *scatter)
{
    /* No destination can alias a local copy, so the compiler may keep it in registers. */
    struct lane lanes[SCATTER_LANES];
    memcpy(lanes, scatter->lanes, sizeof(lanes));
    size_t count = scatter->count;
    scatter->count = 0;

    size_t shared = count == SCATTER_LANES ? SCATTER_STEP : 0;
    for (size_t i = 0; i < count; i++) {
        shared = MIN(shared, lanes[i].size / LINE * LINE);
        for (size_t offset = 0; offset < lanes[i].size + PAGE - 1; offset += PAGE)
            __builtin_prefetch(lanes[i].from + MIN(offset, lanes[i].size - 1));
    }
    for (size_t offset = 0; offset < shared; offset += LINE) {
#pragma GCC unroll 4
        for (size_t i = 0; i < SCATTER_LANES; i++)
            memcpy(lanes[i].to + offset, lanes[i].from + offset, LINE);
    }
    for (size_t i = 0; i < count; i++)
        memcpy(lanes[i].to + shared, lanes[i].from + shared, lanes[i].size - shared);
}

bool scatter_step(struct scatter *scatter, const char *from, char *to, size_t size)
{
    scatter->lanes[scatter->count++] = (struct lane){from, to, MIN(size, (size_t)SCATTER_STEP)};
    if (scatter->count < SCATTER_LANES)
        return false;
    scatter_flush(scatter);
    return true;
}

void scatter_add(struct scatter *scatter, const char *from, char *to, size_t size)
{
    for (size_t done = 0; done < size; done += SCATTER_STEP)
        scatter_step(scatter, from + done, to + done, size - done);
}
