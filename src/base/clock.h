#pragma once

#include <stdint.h>
#include <time.h>

/* Milliseconds that never run backwards; cheap, and right to a few. */
static inline int64_t clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
