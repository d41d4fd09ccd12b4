/* Produces any range of a plan's stream, and reads ahead in the order that the plan gives. */
#pragma once

#include "batch/plan.h"

enum {
    PLAN_MOST_STEPS = 8
};

/* One reader's read-ahead, in steps: stretches of the stream after its position that are being
 * fetched. They outlast its calls, and the plan's account pays for them. A zeroed struct has none.
 */
struct plan_readahead {
    bool is_disabled; /* someone else fetches ahead */
    _Atomic uint64_t fetched_until;

    /* Private to plan_read.c. */
    atomic_bool is_busy;
    uint64_t start;
    size_t count;
    struct plan_step {
        uint64_t end;
        uint64_t charged;
        struct read_ticket *ticket; /* or NULL */
    } steps[PLAN_MOST_STEPS];
};

/* Fills `data` with the stream from `offset` on. Returns the count, which is short only at the end
 * of the stream. Threads may share `readahead`, which may also be NULL. Of a zip it gives only the
 * payloads, and it does not compress: stream_encoder.h does the rest. */
ssize_t plan_read(const struct plan *plan, char *data, size_t size, uint64_t offset,
                  struct plan_readahead *readahead, struct error *error);

/* Starts on the plan's first steps, and does not wait for them. If `readahead` is NULL, what comes
 * is left to the caches. */
void plan_start_fetching(const struct plan *plan, struct plan_readahead *readahead);

void plan_readahead_end(const struct plan *plan, struct plan_readahead *readahead);
