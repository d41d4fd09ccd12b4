/* It polls, since the kernel reports only a request's first signal, and the fatal one may be later.
 */
#include "fuse/interrupt.h"

#include <errno.h>

#include "base/buffer.h"
#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/thread.h"

enum {
    TICK_MS = 100,
    /* A worker that waits on a disk cannot be called off, and a reader with a timer would use up
     * the threads by asking again and again. */
    MOST_ABANDONED = 128,
};

struct watchdog {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t stop;
    bool stopping;
    atomic_bool dismisses_all;
    LIST_HEAD(, watch) watches;
    unsigned abandoned_count;
};

struct suspect {
    const struct watch *watch; /* only compared, since it may have ended */
    pid_t caller;
    enum caller_wait wait;
    enum caller_state state;
};

static bool must_answer(const struct watchdog *watchdog, const struct watch *watch,
                        enum caller_state state)
{
    if (watchdog->dismisses_all)
        return true;
    if (state == CALLER_IS_UNSEEN)
        return fuse_req_interrupted(watch->request);
    return state == CALLER_IS_DYING ||
           (state == CALLER_WANTS_OUT && watchdog->abandoned_count < MOST_ABANDONED);
}

/* The suspects are in the list's order, and a watch that began since has an age of 0. */
static void answer_suspects(struct watchdog *watchdog, const struct suspect *suspect,
                            const struct suspect *past)
{
    for (struct watch *watch = LIST_FIRST(&watchdog->watches), *next; watch; watch = next) {
        next = LIST_NEXT(watch, link);
        if (watch->age <= 1)
            continue;
        while (suspect < past && suspect->watch != watch)
            suspect++;
        if (suspect < past && must_answer(watchdog, watch, suspect->state)) {
            LIST_REMOVE(watch, link);
            watch->is_answered = true;
            watchdog->abandoned_count++;
            fuse_reply_err(watch->request, EINTR);
        }
    }
}

/* Lets go of the mutex while it reads /proc. */
static void release_the_impatient(struct watchdog *watchdog)
{
    AUTO(buffer_release) struct buffer suspects = {0};
    for (struct watch *watch = LIST_FIRST(&watchdog->watches); watch;
         watch = LIST_NEXT(watch, link)) {
        struct suspect suspect = {.watch = watch, .caller = watch->caller, .wait = watch->wait};
        if (watch->age++ > 0)
            buffer_append(&suspects, &suspect, sizeof(suspect));
    }
    if (suspects.size == 0)
        return;
    struct suspect *first = (struct suspect *)suspects.data;
    struct suspect *past = first + suspects.size / sizeof(*first);
    pthread_mutex_unlock(&watchdog->mutex);
    for (struct suspect *suspect = first; suspect < past; suspect++)
        suspect->state = caller_examine(suspect->caller, suspect->wait);
    pthread_mutex_lock(&watchdog->mutex);
    answer_suspects(watchdog, first, past);
}

static void *patrol(void *context)
{
    struct watchdog *watchdog = context;
    LOCKED(&watchdog->mutex);
    while (!watchdog->stopping) {
        struct timespec next = clock_after_ms(TICK_MS);
        pthread_cond_clockwait(&watchdog->stop, &watchdog->mutex, CLOCK_MONOTONIC, &next);
        release_the_impatient(watchdog);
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

void watchdog_dismiss_all(struct watchdog *watchdog)
{
    watchdog->dismisses_all = true;
}

void watchdog_begin(struct watchdog *watchdog, struct watch *watch, fuse_req_t request,
                    enum caller_wait wait)
{
    *watch = (struct watch){.request = request, .caller = fuse_req_ctx(request)->pid, .wait = wait};
    patience_follow(&watch->is_answered);
    LOCKED(&watchdog->mutex);
    LIST_INSERT_HEAD(&watchdog->watches, watch, link);
}

bool watchdog_end(struct watchdog *watchdog, struct watch *watch)
{
    patience_follow(NULL);
    LOCKED(&watchdog->mutex);
    if (watch->is_answered)
        watchdog->abandoned_count--;
    else
        LIST_REMOVE(watch, link);
    return !watch->is_answered;
}
