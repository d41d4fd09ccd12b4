#pragma once

#include <stddef.h>

#include "base/error.h"

/* Calls `run` for each position below `count`, on up to `thread_count` threads, of which this is
 * one. After a failure no further call starts, and the first one's is returned. */
int parallel_run(size_t count, unsigned thread_count,
                 int (*run)(void *context, size_t position, struct error *error), void *context,
                 struct error *error);
