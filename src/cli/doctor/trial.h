/* A trial is one timed run of some readers. Each is a process, as a loader's workers are, and so
 * can be ended when a store has stalled it. */
#pragma once

#include "cli/doctor/sample_list.h"
#include "cli/humanize.h"
#include "cli/mount_stats.h"

enum {
    LARGEST_BATCH = 128,
    MOST_READERS = 64,
    MOST_TIMINGS = 16384,
};

enum read_mode {
    MODE_BATCHES,
    MODE_FILES,
    MODE_COPYING,   /* from the mount to the local copy, leaving that out of the page cache */
    MODE_FROM_COPY, /* only what was copied, by the same positions */
};

/* What is under test. */
struct workload {
    const char *mountpoint;
    struct sample_list names;
    size_t batch_size;
    const char *copy_directory;
};

struct trial_plan {
    enum read_mode mode;
    unsigned readers;
    size_t first, count; /* positions among the names */
    bool loops;          /* goes round them until the time is up */
    double seconds;      /* after which no reader starts on more */
    int64_t limit_us;    /* on the clock: when readers are killed */
};

/* One batch or file. */
struct timing {
    float end; /* seconds from the start of the trial's first */
    float seconds;
    float samples;
};

struct trial {
    unsigned readers; /* 0 if it was not run */
    size_t taken;     /* positions used */
    double seconds, samples, bytes;
    double cpu_seconds; /* of the readers and the daemon */
    size_t failures;
    char failure[1024];      /* the first one's cause, fit for a terminal */
    struct mount_stats work; /* what the mount did meanwhile */
    size_t timing_count;
    struct timing timings[MOST_TIMINGS]; /* the first ones */
};

/* Reads that fail are results. Past the plan's limit it does nothing. */
int trial_run(const struct workload *workload, const struct trial_plan *plan, struct trial *trial,
              struct error *error);

/* Samples a second. */
static inline double trial_rate(const struct trial *trial)
{
    return ratio(trial->samples, trial->seconds);
}

/* Samples a second between two moments, given as fractions of the whole from 0 to 1. */
double trial_rate_between(const struct trial *trial, double from, double to);

/* The seconds that a fraction of the batches, from 0 to 1, took at most. */
double trial_quantile(const struct trial *trial, double fraction);

struct stalls {
    size_t count;
    double share; /* of the time */
};

/* The batches that took many times as long as those around them. A cache that fills makes all the
 * early ones slower than the late ones, and those are no stalls. */
struct stalls trial_stalls(const struct trial *trial);
