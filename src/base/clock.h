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

/* The same clock, to the microsecond. */
static inline int64_t clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

struct clock_text {
    char text[32];
};

/* ISO 8601, in UTC. */
static inline struct clock_text clock_format(time_t time)
{
    struct clock_text formatted;
    struct tm fields;
    strftime(formatted.text, sizeof(formatted.text), "%Y-%m-%dT%H:%M:%SZ",
             gmtime_r(&time, &fields));
    return formatted;
}
