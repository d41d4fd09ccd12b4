/* Asking a control file for something, and learning why it failed. */
#pragma once

#include <batchfs.h>
#include <batchfs/control.h>

#include "base/buffer.h"

struct mount_names {
    char *given; /* with no slash at its end */
    char *real;
};

/* Writes a manifest in the exact syntax. Unless `mount` is NULL, a path that starts with one of its
 * names loses that, since the daemon may know the mount by another. */
int request_encode(struct buffer *manifest, const struct mount_names *mount,
                   const char *const *paths, const struct batchfs_range *ranges, size_t count);

/* Sends a whole manifest. `flags` and `version_id` are those of BATCHFS_SEND, whose answer is left
 * in `send`. */
int request_send(int control, struct slice manifest, uint32_t flags, uint64_t version_id,
                 struct batchfs_send *send);

/* Reads the stream through the mount. The count is short only at its end. */
ssize_t request_read(int control, void *data, size_t size, uint64_t offset);

/* Makes the daemon's message for a failure, or else `what`, this thread's error. Returns `code`. */
int request_explain(int control, int code, const char *what);

int request_check_flags(unsigned flags, unsigned known);
