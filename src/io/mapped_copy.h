/* Copies out of mapped files for as long as their pages are in memory. Use it under
 * sigbus_run. */
#pragma once

#include "io/fault_probe.h"
#include "io/multicopy.h"

struct mapped_copy {
    bool has_waited; /* it met the disk */
    struct fault_probe probe;
    struct multicopy multicopy;
};

static inline struct mapped_copy mapped_copy_start(void)
{
    return (struct mapped_copy){.probe = fault_probe_start()};
}

/* Whether all that was added so far is in place. */
static inline bool mapped_copy_is_flushed(const struct mapped_copy *copy)
{
    return copy->multicopy.count == 0;
}

/* Ends a step of any work. Returns whether to go on. */
static inline bool mapped_copy_step(struct mapped_copy *copy)
{
    copy->has_waited = fault_probe_step(&copy->probe);
    return !copy->has_waited;
}

/* Returns whether to go on. If not, the range may be only partly copied. */
static inline bool mapped_copy_add(struct mapped_copy *copy, const char *from, char *to,
                                   size_t size)
{
    for (size_t done = 0; done < size; done += MULTICOPY_STEP) {
        if (multicopy_step(&copy->multicopy, from + done, to + done, size - done) &&
            !mapped_copy_step(copy))
            return false;
    }
    return true;
}

static inline void mapped_copy_flush(struct mapped_copy *copy)
{
    multicopy_flush(&copy->multicopy);
    mapped_copy_step(copy);
}
