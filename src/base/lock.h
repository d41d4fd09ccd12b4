#pragma once

#include <pthread.h>

#include "base/cleanup.h"

/* Holds `mutex` until the end of the enclosing block. */
#define LOCKED(mutex) AUTO(unlock) __attribute__((unused)) pthread_mutex_t *held = lock_take(mutex)

static inline pthread_mutex_t *lock_take(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void cleanup_unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}
