/* Going into the background. The fork comes first, since threads, rings and LMDB do not survive
 * one; the child keeps the terminal until it is ready, so the user sees its progress and errors. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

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
