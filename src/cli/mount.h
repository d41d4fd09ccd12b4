/* Mounting, for the command and for mount(8). */
#pragma once

#include "cli/options.h"

struct mount_request {
    const char *source;
    const char *mountpoint;
    const struct options *options;
    bool in_foreground;
    /* Then it is no failure that the source is mounted already, or absent under `nofail`. */
    bool is_from_mount8;
};

/* Returns in the caller once the mount serves, and in the daemon once it has ended. A failure that
 * has already been reported leaves `error` empty. */
int mount_run(const struct mount_request *request, struct error *error);

/* The `main` of mount.batchfs and mount.fuse.batchfs. */
int mount_helper_main(int count, char **words);
