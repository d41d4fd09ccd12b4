#include "base/cancel.h"

#include <errno.h>

#include "base/clock.h"
#include "base/number.h"

enum {
    POLL_INTERVAL_MS = 50
};

static _Thread_local const atomic_bool *bound_flag;

void cancel_bind(const atomic_bool *cancelled)
{
    bound_flag = cancelled;
}

bool cancel_is_requested(void)
{
    return bound_flag && *bound_flag;
}

int cancel_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ms)
{
    int64_t now_ms = clock_us() / 1000;
    if (cancel_is_requested())
        return -EINTR;
    if (now_ms >= deadline_ms)
        return -ETIMEDOUT;
    struct timespec until = clock_after_ms(MIN(deadline_ms - now_ms, POLL_INTERVAL_MS));
    pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until);
    return 0;
}
