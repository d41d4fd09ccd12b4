#include "base/cancel.h"

#include <errno.h>

#include "base/clock.h"
#include "base/number.h"

enum {
    LONGEST_NAP_MS = 50
};

static _Thread_local const atomic_bool *followed;

void cancel_bind(const atomic_bool *given_up)
{
    followed = given_up;
}

bool cancel_is_requested(void)
{
    return followed && *followed;
}

int cancel_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ms)
{
    int64_t now_ms = clock_us() / 1000;
    if (cancel_is_requested())
        return -EINTR;
    if (now_ms >= deadline_ms)
        return -ETIMEDOUT;
    struct timespec until = clock_after_ms(MIN(deadline_ms - now_ms, LONGEST_NAP_MS));
    pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until);
    return 0;
}
