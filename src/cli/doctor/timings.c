#include "cli/doctor/timings.h"

#include <stdlib.h>

#include "base/number.h"

#define STALL_FACTOR 5
#define SHORTEST_STALL_SECONDS 0.05

enum {
    NEIGHBOURS = 7 /* on each side */
};

static double duration(const struct trial *trial)
{
    return trial->timing_count > 0 ? trial->timings[trial->timing_count - 1].end : 0;
}

double timings_rate_between(const struct trial *trial, double from, double to)
{
    from *= duration(trial);
    to *= duration(trial);
    double samples = 0;
    for (size_t i = 0; i < trial->timing_count; i++) {
        const struct timing *timing = &trial->timings[i];
        double overlap = MIN(to, timing->end) - MAX(from, timing->end - timing->seconds);
        samples += timing->samples * ratio(MAX(overlap, 0), timing->seconds);
    }
    return ratio(samples, to - from);
}

static int compare_seconds(const void *a, const void *b)
{
    return COMPARE(*(const float *)a, *(const float *)b);
}

static double quantile(const struct timing *timings, size_t count, double fraction)
{
    if (count == 0)
        return 0;
    float seconds[MOST_TIMINGS];
    for (size_t i = 0; i < count; i++)
        seconds[i] = timings[i].seconds;
    qsort(seconds, count, sizeof(*seconds), compare_seconds);
    return seconds[MIN((size_t)(fraction * (double)count), count - 1)];
}

double timings_quantile(const struct trial *trial, double fraction)
{
    return quantile(trial->timings, trial->timing_count, fraction);
}

struct stalls timings_stalls(const struct trial *trial)
{
    struct stalls stalls = {0};
    for (size_t i = 0; i < trial->timing_count; i++) {
        double seconds = trial->timings[i].seconds;
        size_t first = i - MIN(i, NEIGHBOURS);
        size_t count = MIN(i + NEIGHBOURS + 1, trial->timing_count) - first;
        if (seconds >= SHORTEST_STALL_SECONDS &&
            seconds > STALL_FACTOR * quantile(trial->timings + first, count, 0.25)) {
            stalls.count++;
            stalls.share += ratio(seconds, duration(trial));
        }
    }
    return stalls;
}
