/* For the commands that talk to a mount. They open its control files read-only, and so work through
 * a read-only bind mount too. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Returns a descriptor. `path` is relative to the mount point. */
int control_file_open(const char *mountpoint, const char *path, struct error *error);

/* Sends a whole manifest, with BATCHFS_SEND's `flags`. Returns the size of its stream. */
int64_t control_file_send(int control, struct text manifest, uint32_t flags, struct error *error);

/* Sends the manifest in the file `path`, or in standard input for NULL or "-". */
int control_file_send_from(int control, const char *path, struct error *error);

/* Asks the mount why a call on `control` failed with `code`, and returns `code`. */
int control_file_explain(int control, int code, const char *what, struct error *error);
