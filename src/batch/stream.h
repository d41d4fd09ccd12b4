/* One reader's view of a plan. A failure sticks, because the kernel hides an error that comes
 * part-way through a large read, and a tar that merely ends early looks whole. */
#pragma once

#include "batch/encoded.h"

struct stream {
    struct plan *plan;
    struct encoded *encoded; /* made at the first read, if the plan needs it */
    _Atomic uint64_t fetched_until;
    atomic_int failure;
};

/* Takes the caller's reference to `plan`. */
void stream_open(struct stream *stream, struct plan *plan);

/* Also takes a zeroed or closed stream. */
void stream_close(struct stream *stream);

/* Any number of threads may read, unless the plan needs encoding. `error` is set, and `reporter`
 * told, at the first failure only; afterwards `error` is left empty. */
ssize_t stream_read(struct stream *stream, char *data, size_t size, uint64_t offset,
                    const struct reporter *reporter, struct error *error);
