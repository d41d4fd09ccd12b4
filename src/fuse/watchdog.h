/* A process that waits for a reply outlives even SIGKILL. The watchdog answers for a worker that is
 * slow when its caller has been killed. A caller that merely handles a signal goes on waiting, as
 * it would on a disk, so it never sees EINTR and never loses its place in a stream. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>
#include <sys/queue.h>

struct watchdog;

struct watch {
    fuse_req_t request; /* NULL once the watchdog has answered it */
    pid_t caller;
    unsigned age;
    LIST_ENTRY(watch) link;
};

int watchdog_start(struct watchdog **watchdog);
void watchdog_stop(struct watchdog *watchdog);

/* Between these two the worker must not touch the request. It replies only if watchdog_end
 * returns true. */
void watchdog_begin(struct watchdog *watchdog, struct watch *watch, fuse_req_t request);
bool watchdog_end(struct watchdog *watchdog, struct watch *watch);
