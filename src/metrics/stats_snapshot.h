/* Between stats.c, which counts, and stats_report.c. */
#pragma once

#include "metrics/stats.h"

/* Latencies are in microseconds. Each doubling is cut into LATENCY_STEPS buckets. */
enum {
    LATENCY_STEP_BITS = 4,
    LATENCY_STEPS = 1 << LATENCY_STEP_BITS,
    LATENCY_BUCKETS = 32 * LATENCY_STEPS,
};

struct stats_snapshot {
    uint64_t uptime_us;
    uint64_t samples;
    uint64_t sample_bytes;
    uint64_t batches;
    uint64_t files;
    uint64_t file_bytes;
    uint64_t wait_us;
    uint64_t errors;
    uint64_t cpu_us;
    uint64_t disk_read_bytes;
    uint64_t latency_total;
    uint64_t latency_max;
    uint64_t latencies[LATENCY_BUCKETS];
};

void stats_take(struct stats_snapshot *figures);

/* The bucket holds what is above the limit of the one before, up to this. */
uint64_t stats_bucket_limit(size_t bucket);
