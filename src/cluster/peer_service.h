/* Answers peers from one reader's tiers and source. Any number of threads may use it. */
#pragma once

#include "backend/reader.h"

/* `reader` is a caching reader, or NULL to refuse every range. Fails with -EINVAL for a malformed
 * request, and -E2BIG for one that asks too much. */
int peer_service_answer(struct reader *reader, struct slice body, struct buffer *reply,
                        struct error *error);
