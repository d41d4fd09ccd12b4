/* Lets a thread that waits on a store learn that whoever asked has given up. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* From now on this thread's waits end when `given_up` is set. NULL stops that. */
void cancel_bind(const atomic_bool *given_up);

bool cancel_is_requested(void);

/* Waits on `condition` for a short while at most; call it in a loop. Fails with -EINTR once
 * patience is lost, and with -ETIMEDOUT at `deadline_ms` on clock_ms. */
int cancel_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ms);
