/* The tests, and what they measured. */
#pragma once

#include "cli/doctor/trial.h"

enum {
    MOST_SWEEP_STEPS = 7 /* 1 reader to MOST_READERS */
};

/* In the order that they run. */
enum test {
    TEST_FIRST,  /* batches of samples that this run has not read */
    TEST_REPEAT, /* the same samples again */
    TEST_FILES,  /* and those again, by open and read */
    TEST_FILES_AGAIN,
    TEST_COPYING,
    TEST_COPY_COLD,
    TEST_COPY_WARM,
    TEST_STEADY, /* batches, for their latencies */
    TEST_SWEEP,
    TEST_COUNT = TEST_SWEEP + MOST_SWEEP_STEPS,
};

struct probes {
    struct mount_stats mount; /* at the start */
    struct mount_stats job;   /* what a remote mount did for others, just before the tests */
    size_t batch_size;
    unsigned processors;
    double cache_capacity; /* bytes of the dataset that can stay cached */
    bool sweep_is_of_new_samples;
    bool ran_out_of_time;
    struct trial trials[TEST_COUNT];
};

/* Fills a zeroed struct, in about `seconds`. Whatever is unfinished after twice that and 5 more is
 * cut off or left out. */
int probes_run(const char *mountpoint, double seconds, struct probes *probes, struct error *error);

static inline bool probes_dataset_fits(const struct probes *probes)
{
    return probes->mount.source.bytes <= probes->cache_capacity;
}

/* Whether the first pass waited on the source or peers, and did not just find everything in memory.
 */
bool probes_began_cold(const struct probes *probes);

/* Whether the later trial had far fewer misses of a remote source's cache. */
bool probes_cache_warmed(const struct trial *earlier, const struct trial *later);

/* The step of the sweep with the fewest readers that gives `rate`, or else the fastest. */
const struct trial *probes_step_for(const struct probes *probes, double rate);

const struct trial *probes_fastest_step(const struct probes *probes);
