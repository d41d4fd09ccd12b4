#include "io/multicopy.h"

#include <string.h>
#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "base/number.h"

enum {
    LINE = 64,
    PAGE = 4096,
};

typedef char half_line __attribute__((vector_size(LINE / 2), aligned(1), may_alias));

#define INLINE __attribute__((always_inline)) static inline

INLINE void copy_line(const struct lane *lane, size_t offset, bool bypasses_caches)
{
#ifdef __x86_64__
    if (bypasses_caches) {
#pragma GCC unroll 4
        for (size_t i = 0; i < LINE / sizeof(__m128i); i++)
            _mm_stream_si128((__m128i *)(lane->to + offset) + i,
                             _mm_loadu_si128((const __m128i *)(lane->from + offset) + i));
        return;
    }
#endif
    (void)bypasses_caches;
    const half_line *from = (const half_line *)(lane->from + offset);
    half_line *to = (half_line *)(lane->to + offset);
    to[0] = from[0];
    to[1] = from[1];
}

/* Copies what comes before the destination's first whole line, and returns the rest. A store that
 * straddles two lines costs as much as two. */
INLINE struct lane align_lane(struct lane lane)
{
    size_t head = MIN(-(uintptr_t)lane.to % LINE, lane.size);
    if (head > 0)
        memcpy(lane.to, lane.from, head);
    return (struct lane){lane.from + head, lane.to + head, lane.size - head};
}

INLINE void copy_lines(const struct multicopy *multicopy, bool bypasses_caches)
{
    /* No destination can alias a local copy, so the compiler may keep it in registers. */
    struct multicopy own = *multicopy;
    for (const struct lane *lane = own.lanes; lane < own.lanes + own.count; lane++) {
        for (size_t offset = 0; offset < lane->size + PAGE - 1; offset += PAGE)
            __builtin_prefetch(lane->from + MIN(offset, lane->size - 1));
    }
    size_t shortest = own.count == MULTICOPY_LANES ? MULTICOPY_STEP : 0;
    size_t longest = 0;
    for (size_t i = 0; i < own.count; i++) {
        own.lanes[i] = align_lane(own.lanes[i]);
        shortest = MIN(shortest, own.lanes[i].size);
        longest = MAX(longest, own.lanes[i].size);
    }
    size_t offset = 0;
    for (; offset + LINE <= shortest; offset += LINE) {
#pragma GCC unroll 8
        for (size_t i = 0; i < MULTICOPY_LANES; i++)
            copy_line(&own.lanes[i], offset, bypasses_caches);
    }
    for (; offset + LINE <= longest; offset += LINE) {
        for (size_t i = 0; i < own.count; i++) {
            if (offset + LINE <= own.lanes[i].size)
                copy_line(&own.lanes[i], offset, bypasses_caches);
        }
    }
    for (const struct lane *lane = own.lanes; lane < own.lanes + own.count; lane++) {
        size_t done = lane->size / LINE * LINE;
        if (done < lane->size)
            memcpy(lane->to + done, lane->from + done, lane->size - done);
    }
}

INLINE void copy_in_step(const struct multicopy *multicopy)
{
#ifdef __x86_64__
    if (multicopy->bypasses_caches) {
        copy_lines(multicopy, true);
        _mm_sfence();
        return;
    }
#endif
    copy_lines(multicopy, false);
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
