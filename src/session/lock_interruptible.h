/* For a mutex whose holder may be waiting on a store. */
#pragma once

#include <errno.h>
#include <time.h>

#include "base/cancel.h"
#include "base/lock.h"

/* As LOCKED, but returns -EINTR from the calling function once the thread is cancelled. A cancelled
 * call never gets the mutex, since it could then run after its caller's next call. */
#define LOCKED_INTERRUPTIBLY(mutex)                                                                \
    TRY(lock_interruptible(mutex));                                                                \
    AUTO(unlock) __attribute__((unused)) pthread_mutex_t *held = (mutex)

static inline int lock_interruptible(pthread_mutex_t *mutex)
{
    const int64_t second = 1000000000;
    int result = pthread_mutex_trylock(mutex);
    while (result != 0 && !cancel_is_requested()) {
        /* ThreadSanitizer does not know the variant that takes a clock. */
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        int64_t until = now.tv_sec * second + now.tv_nsec + second / 20;
        result = pthread_mutex_timedlock(mutex, &(struct timespec){until / second, until % second});
    }
    if (!cancel_is_requested())
        return 0;
    if (result == 0)
        pthread_mutex_unlock(mutex);
    return -EINTR;
}
