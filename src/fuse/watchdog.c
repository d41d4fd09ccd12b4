/* It polls, since the kernel reports only a request's first signal, and the fatal one may be later.
 */
#include "fuse/watchdog.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "base/file.h"
#include "base/lock.h"
#include "base/thread.h"

enum {
    TICK_NS = 100 * 1000 * 1000
};

struct watchdog {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t stop;
    bool stopping;
    LIST_HEAD(, watch) watches;
};

static bool kill_is_pending(const char *status, const char *field)
{
    const char *line = strstr(status, field);
    return line && strtoull(line + strlen(field), NULL, 16) & 1ULL << (SIGKILL - 1);
}

/* The kernel turns any signal that kills into a pending SIGKILL. */
static bool caller_is_dying(const struct watch *watch)
{
    char path[32];
    char status[8192];
    snprintf(path, sizeof(path), "/proc/%d/status", (int)watch->caller);
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : file_read_at(fd, status, sizeof(status) - 1, 0);
    /* A caller that cannot be seen from here is let go on any signal. */
    if (size <= 0)
        return fuse_req_interrupted(watch->request);
    status[size] = '\0';
    return kill_is_pending(status, "\nSigPnd:") || kill_is_pending(status, "\nShdPnd:");
}

static void release_the_dying(struct watchdog *watchdog)
{
    for (struct watch *watch = LIST_FIRST(&watchdog->watches), *next; watch; watch = next) {
        next = LIST_NEXT(watch, link);
        if (watch->age++ > 0 && caller_is_dying(watch)) {
            LIST_REMOVE(watch, link);
            fuse_reply_err(TAKE(watch->request), EINTR);
        }
    }
}

static void *patrol(void *context)
{
    struct watchdog *watchdog = context;
    LOCKED(&watchdog->mutex);
    while (!watchdog->stopping) {
        struct timespec next;
        clock_gettime(CLOCK_MONOTONIC, &next);
        next.tv_nsec += TICK_NS;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        pthread_cond_clockwait(&watchdog->stop, &watchdog->mutex, CLOCK_MONOTONIC, &next);
        release_the_dying(watchdog);
    }
    return NULL;
}

int watchdog_start(struct watchdog **watchdog)
{
    AUTO(free) struct watchdog *started = calloc(1, sizeof(*started));
    if (!started)
        return -ENOMEM;
    pthread_mutex_init(&started->mutex, NULL);
    pthread_cond_init(&started->stop, NULL);
    TRY(thread_start(&started->thread, patrol, started));
    *watchdog = TAKE(started);
    return 0;
}

void watchdog_stop(struct watchdog *watchdog)
{
    if (!watchdog)
        return;
    {
        LOCKED(&watchdog->mutex);
        watchdog->stopping = true;
        pthread_cond_signal(&watchdog->stop);
    }
    pthread_join(watchdog->thread, NULL);
    free(watchdog);
}

void watchdog_begin(struct watchdog *watchdog, struct watch *watch, fuse_req_t request)
{
    *watch = (struct watch){.request = request, .caller = fuse_req_ctx(request)->pid};
    LOCKED(&watchdog->mutex);
    LIST_INSERT_HEAD(&watchdog->watches, watch, link);
}

bool watchdog_end(struct watchdog *watchdog, struct watch *watch)
{
    LOCKED(&watchdog->mutex);
    if (watch->request)
        LIST_REMOVE(watch, link);
    return watch->request != NULL;
}
