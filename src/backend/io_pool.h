/* Runs requests for local files on a few threads, so that a cache can front a slow disk as it does
 * a store. The threads start when they are needed. */
#pragma once

#include "backend/source.h"

int file_runner_create(const struct source *source, struct runner **runner);

/* Cancels what is queued, and waits for the rest. */
void file_runner_free(struct runner *runner);
