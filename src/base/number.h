/* Sizes, rounding and overflow-checked arithmetic. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Negative, zero or positive, as qsort wants. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* Whether [start, start + length) lies inside [0, size). */
static inline bool range_fits(uint64_t start, uint64_t length, uint64_t size)
{
    return start <= size && length <= size - start;
}

/* The position of the last of `count` rising numbers that is at most `value`, or else 0. They lie
 * `stride` bytes apart, so they may be one field of an array of structs. */
static inline size_t last_at_most(const uint64_t *first, size_t stride, size_t count,
                                  uint64_t value)
{
    size_t low = 0;
    for (size_t past = count; past - low > 1;) {
        size_t middle = low + (past - low) / 2;
        if (*(const uint64_t *)((const char *)first + middle * stride) <= value)
            low = middle;
        else
            past = middle;
    }
    return low;
}
