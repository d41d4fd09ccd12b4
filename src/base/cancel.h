/* Lets a thread that waits on a store learn that its request was cancelled. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* From now on this thread's waits end when `cancelled` is set. NULL stops that. */
void cancel_bind(const atomic_bool *cancelled);

bool cancel_is_requested(void);

/* Waits on `condition` for a short while at most; call it in a loop. Fails with -EINTR once
 * cancellation is requested, and with -ETIMEDOUT at `deadline_ms` on clock_ms. */
int cancel_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ms);
