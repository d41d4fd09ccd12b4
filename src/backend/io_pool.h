/* Runs requests for local files on a few threads, so that a cache can front a slow disk as it does
 * a store. The threads start when they are needed. */
#pragma once

#include "backend/source.h"

/* `serve` carries out one request, and returns its result. It may block. */
int io_pool_create(int (*serve)(struct request *request), struct executor **executor);

/* Cancels what is queued, and waits for the rest. It takes NULL. */
void io_pool_free(struct executor *executor);
