#include <sys/resource.h>

#include "base/clock.h"
#include "base/number.h"
#include "metrics/stats_snapshot.h"

static struct {
    int64_t started_us;
    _Atomic uint64_t samples;
    _Atomic uint64_t sample_bytes;
    _Atomic uint64_t files;
    _Atomic uint64_t file_bytes;
    _Atomic uint64_t wait_us;
    _Atomic uint64_t errors;
    _Atomic uint64_t latency_total;
    _Atomic uint64_t latency_max;
    _Atomic uint64_t latencies[LATENCY_BUCKETS];
} counted;

void stats_start(void)
{
    counted.started_us = clock_us();
}

void stats_add_samples(uint64_t count, uint64_t bytes)
{
    counted.samples += count;
    counted.sample_bytes += bytes;
}

void stats_add_files(uint64_t opens, uint64_t bytes)
{
    counted.files += opens;
    counted.file_bytes += bytes;
}

void stats_add_wait(int64_t microseconds)
{
    counted.wait_us += (uint64_t)microseconds;
}

void stats_add_error(void)
{
    counted.errors++;
}

static size_t bucket_of(uint64_t latency)
{
    uint64_t below = latency - (latency > 0);
    if (below < LATENCY_STEPS)
        return below;
    size_t shift = (size_t)(63 - __builtin_clzll(below) - LATENCY_STEP_BITS);
    return MIN(shift * LATENCY_STEPS + (below >> shift), LATENCY_BUCKETS - 1);
}

uint64_t stats_bucket_limit(size_t bucket)
{
    if (bucket < LATENCY_STEPS)
        return bucket + 1;
    return (uint64_t)(LATENCY_STEPS + bucket % LATENCY_STEPS + 1) << (bucket / LATENCY_STEPS - 1);
}

void stats_add_batch(int64_t latency_us)
{
    uint64_t latency = (uint64_t)latency_us;
    for (uint64_t max = counted.latency_max; max < latency;) {
        if (atomic_compare_exchange_weak(&counted.latency_max, &max, latency))
            break;
    }
    counted.latency_total += latency;
    counted.latencies[bucket_of(latency)]++;
}

static uint64_t microseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

void stats_take(struct stats_snapshot *figures)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    *figures = (struct stats_snapshot){
        .uptime_us = (uint64_t)(clock_us() - counted.started_us),
        .samples = counted.samples,
        .sample_bytes = counted.sample_bytes,
        .files = counted.files,
        .file_bytes = counted.file_bytes,
        .wait_us = counted.wait_us,
        .errors = counted.errors,
        .cpu_us = microseconds(usage.ru_utime) + microseconds(usage.ru_stime),
        .disk_read_bytes = (uint64_t)usage.ru_inblock * DEV_BSIZE,
        .latency_total = counted.latency_total,
        .latency_max = counted.latency_max,
    };
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        figures->latencies[i] = counted.latencies[i];
        figures->batches += figures->latencies[i];
    }
}
