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

__attribute__((always_inline)) static inline void copy_in_step(const struct scatter *scatter)
{
    /* No destination can alias a local copy, so the compiler may keep it in registers. */
    const struct scatter own = *scatter;
    size_t shortest = own.count == SCATTER_LANES ? SCATTER_STEP : 0;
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
        for (size_t i = 0; i < SCATTER_LANES; i++)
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
__attribute__((target("avx2"))) static void copy_with_avx2(const struct scatter *scatter)
{
    copy_in_step(scatter);
}
#endif

static void copy_lanes(const struct scatter *scatter)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        copy_with_avx2(scatter);
        return;
    }
#endif
    copy_in_step(scatter);
}

void scatter_flush(struct scatter *scatter)
{
    copy_lanes(scatter);
    scatter->count = 0;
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
