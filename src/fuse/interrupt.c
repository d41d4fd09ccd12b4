/* It polls, since the kernel reports only a request's first signal, and the fatal one may be later.
 */
#include "fuse/interrupt.h"

#include <errno.h>

#include "base/buffer.h"
#include "base/cancel.h"
#include "base/lock.h"
#include "base/timer.h"

enum {
    TICK_MS = 100,
    /* A worker that waits on a disk cannot be called off, and a reader with a timer would use up
     * the threads by asking again and again. */
    MOST_ABANDONED = 128,
};

struct interrupts {
    struct timer timer;
    pthread_mutex_t mutex;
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

static bool must_answer(const struct interrupts *interrupts, const struct watch *watch,
                        enum caller_state state)
{
    if (interrupts->dismisses_all)
        return true;
    if (state == CALLER_IS_UNSEEN)
        return fuse_req_interrupted(watch->request);
    return state == CALLER_IS_DYING ||
           (state == CALLER_WANTS_OUT && interrupts->abandoned_count < MOST_ABANDONED);
}

/* The suspects are in the list's order, and a watch that began since has an age of 0. */
static void answer_suspects(struct interrupts *interrupts, const struct suspect *suspect,
                            const struct suspect *past)
{
    LOCKED(&interrupts->mutex);
    for (struct watch *watch = LIST_FIRST(&interrupts->watches), *next; watch; watch = next) {
        next = LIST_NEXT(watch, link);
        if (watch->age <= 1)
            continue;
        while (suspect < past && suspect->watch != watch)
            suspect++;
        if (suspect < past && must_answer(interrupts, watch, suspect->state)) {
            LIST_REMOVE(watch, link);
            watch->is_answered = true;
            interrupts->abandoned_count++;
            fuse_reply_err(watch->request, EINTR);
        }
    }
}

static void find_suspects(struct interrupts *interrupts, struct buffer *suspects)
{
    LOCKED(&interrupts->mutex);
    for (struct watch *watch = LIST_FIRST(&interrupts->watches); watch;
         watch = LIST_NEXT(watch, link)) {
        struct suspect suspect = {.watch = watch, .caller = watch->caller, .wait = watch->wait};
        if (watch->age++ > 0)
            buffer_append(suspects, &suspect, sizeof(suspect));
    }
}

static int64_t answer_signalled(void *interrupts)
{
    AUTO(buffer_release) struct buffer suspects = {0};
    find_suspects(interrupts, &suspects);
    if (suspects.size == 0)
        return TICK_MS;
    /* Reading /proc can wait for a caller's locks. With no thread to spare it goes on all the same,
     * since answering is what frees threads. */
    timer_may_block();
    struct suspect *first = (struct suspect *)suspects.data;
    struct suspect *past = first + suspects.size / sizeof(*first);
    for (struct suspect *suspect = first; suspect < past; suspect++)
        suspect->state = caller_examine(suspect->caller, suspect->wait);
    answer_suspects(interrupts, first, past);
    return TICK_MS;
}

int interrupts_start(struct interrupts **interrupts)
{
    AUTO(free) struct interrupts *started = calloc(1, sizeof(*started));
    if (!started)
        return -ENOMEM;
    pthread_mutex_init(&started->mutex, NULL);
    TRY(timer_start(&started->timer, TICK_MS, answer_signalled, started));
    *interrupts = TAKE(started);
    return 0;
}

void interrupts_stop(struct interrupts *interrupts)
{
    if (interrupts)
        timer_stop(&interrupts->timer);
    free(interrupts);
}

void interrupts_dismiss_all(struct interrupts *interrupts)
{
    interrupts->dismisses_all = true;
}

void interrupts_begin(struct interrupts *interrupts, struct watch *watch, fuse_req_t request,
                      enum caller_wait wait)
{
    *watch = (struct watch){.request = request, .caller = fuse_req_ctx(request)->pid, .wait = wait};
    cancel_bind(&watch->is_answered);
    LOCKED(&interrupts->mutex);
    LIST_INSERT_HEAD(&interrupts->watches, watch, link);
}

bool interrupts_end(struct interrupts *interrupts, struct watch *watch)
{
    cancel_bind(NULL);
    LOCKED(&interrupts->mutex);
    if (watch->is_answered)
        interrupts->abandoned_count--;
    else
        LIST_REMOVE(watch, link);
    return !watch->is_answered;
}
