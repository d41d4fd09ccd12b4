/* For the commands that talk to a mount. They open its control files read-only, and so work through
 * a read-only bind mount too. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Returns a descriptor. `path` is relative to the mount point. */
int control_file_open(const char *mountpoint, const char *path, struct error *error);

/* Reads the whole of a small control file. */
int control_file_read(const char *mountpoint, const char *path, struct buffer *text,
                      struct error *error);

/* Reads the manifest in the file `path`, or in standard input for NULL or "-". */
int control_file_load_manifest(const char *path, struct buffer *manifest, struct error *error);

/* Returns `result`, which is from src/client. If that is a failure, `error` gets its cause. */
int control_file_relay(int result, struct error *error);

/* For long work that the daemon does. Returns what `call` does, and meanwhile
 * a terminal shows `activity` and the seconds that it takes. */
int control_file_wait(const char *activity, int (*call)(void *context), void *context);
