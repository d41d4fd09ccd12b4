/* Starting a daemon. The fork comes first, since threads, rings and LMDB do not survive one. The
 * child keeps the terminal until it is ready, so the user sees its progress and errors. */
#pragma once

#include "dataset/dataset.h"

struct daemon {
    bool is_parent;
    int ready_fd;
};

/* Returns at once in the child. In the parent it returns when the child is ready, or has failed. */
int daemon_fork(struct daemon *daemon, struct error *error);

/* Leaves the terminal, and lets the parent return. */
void daemon_detach(struct daemon *daemon);

/* Writes one line to syslog alone, before detaching or after. */
void daemon_log(int priority, const char *mountpoint, const char *event, const char *detail);

/* Indexes the sources first if they have no index, and tunes the allocator for a long life. */
int daemon_open_dataset(struct source_set *source_set, struct dataset **dataset,
                        struct error *error);
