/* Periodic and delayed work. One thread serves all the timers of the process, and sleeps until the
 * next is due. It does not survive a fork. Any thread may call these. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#define TIMER_NEVER INT64_MAX

/* Returns the milliseconds until its next run, or TIMER_NEVER. It never runs twice at once. */
typedef int64_t timer_callback(void *context);

/* The fields are private. */
struct timer {
    timer_callback *callback;
    void *context;
    int64_t due_us;
    bool is_running;
    atomic_bool is_stopped;
    LIST_ENTRY(timer) link;
};

int timer_start(struct timer *timer, int64_t delay_ms, timer_callback *callback, void *context);

/* Makes the next run come within `delay_ms`. A run that is under way does not count. */
void timer_expedite(struct timer *timer, int64_t delay_ms);

/* A callback must call this before anything that can wait for long, so that it delays no other
 * timer: it keeps its thread, and a new thread serves the timers. If none can be started, this
 * fails, and the callback should ask to be run again later. */
int timer_may_block(void);

/* Cancels a run that is under way (base/cancel.h) and waits for it, so the timer's own callback
 * must not call this. It also takes a timer that is zeroed or has been stopped. */
void timer_stop(struct timer *timer);
