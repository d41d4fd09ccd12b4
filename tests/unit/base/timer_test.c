#include "base/timer.h"

#include <semaphore.h>

#include "../support.h"
#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"

enum {
    HOUR_MS = 3600 * 1000
};

struct probe {
    struct timer timer;
    int64_t period_ms;
    sem_t ran;
    sem_t may_end;
    atomic_int runs;
    atomic_bool has_ended;
    _Atomic pid_t thread;
};

static int64_t count_run(void *context)
{
    struct probe *probe = context;
    probe->runs++;
    probe->thread = gettid();
    sem_post(&probe->ran);
    return probe->period_ms;
}

static int64_t block_until_released(void *context)
{
    struct probe *probe = context;
    ck_assert_int_eq(timer_may_block(), 0);
    count_run(probe);
    sem_wait(&probe->may_end);
    return probe->period_ms;
}

static int64_t block_until_cancelled(void *context)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    struct probe *probe = context;
    ck_assert_int_eq(timer_may_block(), 0);
    count_run(probe);
    LOCKED(&mutex);
    while (cancel_cond_wait(&never, &mutex, INT64_MAX) == 0)
        continue;
    probe->has_ended = true;
    return 0;
}

static void start(struct probe *probe, int64_t delay_ms, int64_t period_ms,
                  timer_callback *callback)
{
    *probe = (struct probe){.period_ms = period_ms};
    sem_init(&probe->ran, 0, 0);
    sem_init(&probe->may_end, 0, 0);
    ck_assert_int_eq(timer_start(&probe->timer, delay_ms, callback, probe), 0);
}

/* Returns the thread that ran the last of a few ticks of another timer. */
static pid_t await_ticks(void)
{
    struct probe ticker;
    start(&ticker, 1, 1, count_run);
    for (int i = 0; i < 5; i++)
        sem_wait(&ticker.ran);
    timer_stop(&ticker.timer);
    return ticker.thread;
}

START_TEST(timers_share_one_thread_and_never_run_early)
{
    struct probe soon;
    struct probe late;
    int64_t started_us = clock_us();
    start(&late, HOUR_MS, 1, count_run);
    start(&soon, 20, TIMER_NEVER, count_run);
    sem_wait(&soon.ran);
    ck_assert_int_ge(clock_us() - started_us, 20 * 1000);
    ck_assert_int_eq(await_ticks(), soon.thread);
    ck_assert_int_eq(soon.runs, 1);
    ck_assert_int_eq(late.runs, 0);
    timer_stop(&soon.timer);
    timer_stop(&late.timer);
}

START_TEST(expediting_brings_a_run_forward_and_never_puts_it_off)
{
    struct probe probe;
    start(&probe, TIMER_NEVER, HOUR_MS, count_run);
    timer_expedite(&probe.timer, 10);
    timer_expedite(&probe.timer, HOUR_MS);
    sem_wait(&probe.ran);
    timer_stop(&probe.timer);
    ck_assert_int_eq(probe.runs, 1);
}

START_TEST(blocked_callback_delays_no_other_and_runs_again_only_afterwards)
{
    struct probe blocked;
    start(&blocked, 0, TIMER_NEVER, block_until_released);
    sem_wait(&blocked.ran);
    timer_expedite(&blocked.timer, 0);
    ck_assert_int_ne(await_ticks(), blocked.thread);
    ck_assert_int_eq(blocked.runs, 1);
    sem_post(&blocked.may_end);
    sem_wait(&blocked.ran);
    sem_post(&blocked.may_end);
    timer_stop(&blocked.timer);
    ck_assert_int_eq(blocked.runs, 2);
}

START_TEST(stopping_cancels_the_run_under_way_and_waits_for_it)
{
    struct probe probe;
    start(&probe, 0, 0, block_until_cancelled);
    sem_wait(&probe.ran);
    timer_stop(&probe.timer);
    ck_assert(probe.has_ended);
    timer_expedite(&probe.timer, 0);
    timer_stop(&probe.timer);
    timer_stop(&(struct timer){0});
    await_ticks();
    ck_assert_int_eq(probe.runs, 1);
}

TEST_CASE(timer, timers_share_one_thread_and_never_run_early,
          expediting_brings_a_run_forward_and_never_puts_it_off,
          blocked_callback_delays_no_other_and_runs_again_only_afterwards,
          stopping_cancels_the_run_under_way_and_waits_for_it)
