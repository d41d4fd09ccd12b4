/* A process that waits for a reply outlives even SIGKILL. So the watchdog answers EINTR for a slow
 * worker whose caller has been killed, or is reading and has a signal to handle that asks it to
 * stop. The worker then loses its patience (base/cancel.h). A caller with any other signal goes
 * on waiting, as it would on a disk. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "fuse/caller.h"

struct watchdog;

struct watch {
    fuse_req_t request;
    atomic_bool is_answered;
    pid_t caller;
    enum caller_wait wait;
    unsigned age;
    LIST_ENTRY(watch) link;
};

int watchdog_start(struct watchdog **watchdog);
void watchdog_stop(struct watchdog *watchdog);

/* From now on every slow call is answered, so that no store can hold up the end. */
void watchdog_dismiss_all(struct watchdog *watchdog);

/* Between these two the worker must not touch the request. It replies only if watchdog_end
 * returns true. */
void watchdog_begin(struct watchdog *watchdog, struct watch *watch, fuse_req_t request,
                    enum caller_wait wait);
bool watchdog_end(struct watchdog *watchdog, struct watch *watch);
