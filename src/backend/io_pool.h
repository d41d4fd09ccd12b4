/* Runs requests for local files on a few threads, so that a cache can front a slow disk as it does
 * a store. The threads start when they are needed. */
#pragma once

#include "backend/source.h"

int io_pool_create(const struct source *source, struct executor **executor);

/* Cancels what is queued, and waits for the rest. */
void io_pool_free(struct executor *executor);
