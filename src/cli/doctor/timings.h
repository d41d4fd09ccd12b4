/* What the timings of one reader's trial show. */
#pragma once

#include "cli/doctor/run.h"

/* Samples a second between two moments, given as fractions of the whole from 0 to 1. */
double timings_rate_between(const struct trial *trial, double from, double to);

/* The seconds that a fraction of the batches, from 0 to 1, took at most. */
double timings_quantile(const struct trial *trial, double fraction);

struct stalls {
    size_t count;
    double share; /* of the time */
};

/* The batches that took many times as long as those around them. A cache that fills makes all the
 * early ones slower than the late ones, and those are no stalls. */
struct stalls timings_stalls(const struct trial *trial);
