/* The read-ahead for an order that has to be guessed: a reader that has gone through a file for a
 * while will probably go on. batch/plan_read.h has the one for an order that is known. */
#pragma once

#include "base/number.h"

enum {
    SEQUENTIAL_GROWTH = 4
};

/* What a reader has gone through since it last jumped. A zeroed struct is at the file's start. */
struct sequential_run {
    uint64_t start;
    uint64_t end;
};

/* Reads may skip up to `longest_skip`, and overtake each other by as much. */
static inline bool sequential_continues(const struct sequential_run *run, uint64_t offset,
                                        uint64_t longest_skip)
{
    return offset <= run->end + longest_skip && run->end <= offset + 2 * longest_skip;
}

/* Adds a read to the run, or starts a new run with it. Returns how far to read ahead of it, which
 * is nothing for the first of a run, and grows to `most`. */
static inline uint64_t sequential_follow(struct sequential_run *run, uint64_t offset, uint64_t size,
                                         uint64_t longest_skip, uint64_t most)
{
    if (!sequential_continues(run, offset, longest_skip))
        *run = (struct sequential_run){offset, offset};
    uint64_t length = run->end - run->start;
    *run = (struct sequential_run){MIN(run->start, offset), MAX(run->end, offset + size)};
    return MIN(length, most / SEQUENTIAL_GROWTH) * SEQUENTIAL_GROWTH;
}
