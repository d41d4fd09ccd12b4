/* A process has a handful of timers, so they are kept in a plain list. Callbacks run with the mutex
 * released. */
#include "base/timer.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/number.h"
#include "base/thread.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t schedule_changed = PTHREAD_COND_INITIALIZER;
static pthread_cond_t run_ended = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, timer) timers;
static bool has_thread;
static _Thread_local bool is_timer_thread;

static void schedule(struct timer *timer, int64_t delay_ms)
{
    int64_t due_us;
    if (__builtin_mul_overflow(delay_ms, 1000, &due_us) ||
        __builtin_add_overflow(due_us, clock_us(), &due_us))
        due_us = TIMER_NEVER;
    timer->due_us = MIN(timer->due_us, due_us);
    pthread_cond_signal(&schedule_changed);
}

static struct timer *find_next(void)
{
    struct timer *next = NULL;
    for (struct timer *timer = LIST_FIRST(&timers); timer; timer = LIST_NEXT(timer, link)) {
        if (!timer->is_running && timer->due_us < (next ? next->due_us : TIMER_NEVER))
            next = timer;
    }
    return next;
}

static void run(struct timer *timer)
{
    timer->due_us = TIMER_NEVER;
    timer->is_running = true;
    pthread_mutex_unlock(&mutex);
    cancel_bind(&timer->is_stopped);
    int64_t delay_ms = timer->callback(timer->context);
    cancel_bind(NULL);
    pthread_mutex_lock(&mutex);
    timer->is_running = false;
    schedule(timer, delay_ms);
    pthread_cond_broadcast(&run_ended);
}

static void *serve_timers(void *unused)
{
    LOCKED(&mutex);
    for (is_timer_thread = true; is_timer_thread;) {
        struct timer *next = find_next();
        if (!next) {
            pthread_cond_wait(&schedule_changed, &mutex);
        } else if (next->due_us > clock_us()) {
            struct timespec until = {next->due_us / 1000000, next->due_us % 1000000 * 1000};
            pthread_cond_clockwait(&schedule_changed, &mutex, CLOCK_MONOTONIC, &until);
        } else {
            run(next);
        }
    }
    return unused;
}

static int start_thread(void)
{
    pthread_t thread;
    TRY(thread_start(&thread, serve_timers, NULL));
    pthread_detach(thread);
    return 0;
}

int timer_start(struct timer *timer, int64_t delay_ms, timer_callback *callback, void *context)
{
    LOCKED(&mutex);
    if (!has_thread)
        TRY(start_thread());
    has_thread = true;
    *timer = (struct timer){.callback = callback, .context = context, .due_us = TIMER_NEVER};
    LIST_INSERT_HEAD(&timers, timer, link);
    schedule(timer, delay_ms);
    return 0;
}

void timer_expedite(struct timer *timer, int64_t delay_ms)
{
    LOCKED(&mutex);
    schedule(timer, delay_ms);
}

int timer_may_block(void)
{
    if (is_timer_thread)
        TRY(start_thread());
    is_timer_thread = false;
    return 0;
}

void timer_stop(struct timer *timer)
{
    LOCKED(&mutex);
    if (timer->callback && !atomic_exchange(&timer->is_stopped, true))
        LIST_REMOVE(timer, link);
    while (timer->is_running)
        pthread_cond_wait(&run_ended, &mutex);
}
