/* Tells whether work on a mapping has met the disk. Asking the kernel whether each sample is
 * resident costs more than copying it, and mincore lies to a process that does not own the file. So
 * assume that it is, and watch the clock: when a step is slow and the thread has slept, the data is
 * cold, and one step is all that finding out has cost. */
#pragma once

#include <sys/resource.h>

#include "base/clock.h"

struct fault_probe {
    long waits_before;
    int64_t step_start_us;
};

static inline long fault_probe_count(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_majflt + usage.ru_inblock + usage.ru_nvcsw;
}

static inline struct fault_probe fault_probe_start(void)
{
    long waits = fault_probe_count();
    return (struct fault_probe){waits, clock_us()};
}

/* Ends a step, and returns whether it waited. */
static inline bool fault_probe_step(struct fault_probe *probe)
{
    const int64_t slow_us = 25;
    int64_t started = probe->step_start_us;
    probe->step_start_us = clock_us();
    return probe->step_start_us - started > slow_us && fault_probe_count() != probe->waits_before;
}
