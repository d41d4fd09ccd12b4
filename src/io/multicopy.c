#include "io/multicopy.h"

#include <string.h>

#include "base/number.h"

enum {
    LINE = 64,
    PAGE = 4096,
};

typedef char half_line __attribute__((vector_size(LINE / 2), aligned(1), may_alias));

__attribute__((always_inline)) static inline void copy_line(const struct lane *lane, size_t offset)
{
    const half_line *from = (const half_line *)(lane->from + offset);
    half_line *to = (half_line *)(lane->to + offset);
    to[0] = from[0];
    to[1] = from[1];
}

__attribute__((always_inline)) static inline void copy_in_step(const struct multicopy *multicopy)
{
    /* No destination can alias a local copy, so the compiler may keep it in registers. */
    const struct multicopy own = *multicopy;
    size_t shortest = own.count == MULTICOPY_LANES ? MULTICOPY_STEP : 0;
    size_t longest = 0;
    for (const struct lane *lane = own.lanes; lane < own.lanes + own.count; lane++) {
        shortest = MIN(shortest, lane->size);
        longest = MAX(longest, lane->size);
        for (size_t offset = 0; offset < lane->size + PAGE - 1; offset += PAGE)
            __builtin_prefetch(lane->from + MIN(offset, lane->size - 1));
    }
    size_t offset = 0;
    for (; offset + LINE <= shortest; offset += LINE) {
#pragma GCC unroll 8
        for (size_t i = 0; i < MULTICOPY_LANES; i++)
            copy_line(&own.lanes[i], offset);
    }
    for (; offset + LINE <= longest; offset += LINE) {
        for (size_t i = 0; i < own.count; i++) {
            if (offset + LINE <= own.lanes[i].size)
                copy_line(&own.lanes[i], offset);
        }
    }
    for (const struct lane *lane = own.lanes; lane < own.lanes + own.count; lane++) {
        size_t done = lane->size / LINE * LINE;
        if (done < lane->size)
            memcpy(lane->to + done, lane->from + done, lane->size - done);
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void copy_with_avx2(const struct multicopy *multicopy)
{
    copy_in_step(multicopy);
}
#endif

static void copy_lanes(const struct multicopy *multicopy)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        copy_with_avx2(multicopy);
        return;
    }
#endif
    copy_in_step(multicopy);
}

void multicopy_flush(struct multicopy *multicopy)
{
    copy_lanes(multicopy);
    multicopy->count = 0;
}

bool multicopy_step(struct multicopy *multicopy, const char *from, char *to, size_t size)
{
    multicopy->lanes[multicopy->count++] =
        (struct lane){from, to, MIN(size, (size_t)MULTICOPY_STEP)};
    if (multicopy->count < MULTICOPY_LANES)
        return false;
    multicopy_flush(multicopy);
    return true;
}

void multicopy_add(struct multicopy *multicopy, const char *from, char *to, size_t size)
{
    for (size_t done = 0; done < size; done += MULTICOPY_STEP)
        multicopy_step(multicopy, from + done, to + done, size - done);
}
