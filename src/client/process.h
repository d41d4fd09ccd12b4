/* What the library keeps for the whole process: a lock, the open files, and each thread's last
 * error. */
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "io/fd_cache.h"

/* Guards every client's tables. It is never held over a call that may wait, nor across a fork. */
pthread_mutex_t *process_mutex(void);

/* The limits on descriptors and mappings are the process's, so all of its clients share them. */
struct fd_pool *process_fd_pool(void);

/* Differs between a parent and its child, once process_mutex has been called. */
unsigned process_fork_count(void);

/* What batchfs_error tells this thread. */
struct error *process_error(void);
