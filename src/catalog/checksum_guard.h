/* A copy of a shard has another stamp, so publishing hashes it again. This keeps damage in the copy
 * from getting a good checksum. */
#pragma once

#include "index/index.h"

struct checksum_guard {
    const struct index *published; /* the version before, which may be damaged; or NULL */
    bool rereads_unchanged;        /* even what has the stamp that it was published with */
    /* The shares that are being joined. What they hashed has been compared already. */
    struct index *const *shares;
    uint32_t share_count;
};

/* Compares the `checksums` of the nodes of `index` with the published ones. It logs those that
 * differ with little sign of an edit, and fails with -EIO if any differ with none. */
int checksum_guard_check(const struct checksum_guard *guard, const struct index *index,
                         const uint64_t *checksums, struct error *error);
