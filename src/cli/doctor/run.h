/* One timed run of some readers. Each is a process, as a loader's workers are, and so can be ended
 * when a store has stalled it. */
#pragma once

#include "cli/doctor/read_modes.h"
#include "cli/humanize.h"
#include "cli/mount_stats.h"

enum {
    MOST_READERS = 64,
    MOST_TIMINGS = 16384,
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
