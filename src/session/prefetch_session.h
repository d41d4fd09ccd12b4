/* One open of the prefetch file. Calls from several threads take turns. */
#pragma once

#include <batchfs/control.h>

#include "batch/prefetcher.h"

struct prefetch_session;

int prefetch_session_create(struct prefetcher *prefetcher, const struct request_ctx *ctx,
                            struct prefetch_session **session);
void prefetch_session_free(struct prefetch_session *session);

int prefetch_session_write(struct prefetch_session *session, struct slice data,
                           const struct request_ctx *ctx);

/* Queues what was written, if anything was, as one manifest. With `waits`, it then waits for all
 * that the session has queued; without, it leaves alone what only other processes wrote. */
int prefetch_session_end(struct prefetch_session *session, struct dataset *dataset, bool waits,
                         const struct request_ctx *ctx);

/* As their namesakes in session.h. */
int prefetch_session_send(struct prefetch_session *session, struct dataset *dataset,
                          const struct batchfs_send *chunk, const struct request_ctx *ctx);
int prefetch_session_failure(struct prefetch_session *session, struct batchfs_failure *failure);
