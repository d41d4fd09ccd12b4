/* What the library keeps for the whole process: one lock, and each thread's last error. */
#pragma once

#include <pthread.h>

#include "base/error.h"

/* Guards every client's tables. It is never held over a call that may wait, nor across a fork. */
pthread_mutex_t *process_mutex(void);

/* Differs between a parent and its child, once process_mutex has been called. */
unsigned process_fork_count(void);

/* What batchfs_error tells this thread. */
struct error *process_error(void);
