#include "client/process.h"

#include <batchfs.h>

#include "io/sigbus.h"

/* Each of a loader's processes pays for its own page tables: 64 MiB for this much. */
#define MOST_MAPPED_BYTES ((int64_t)32 << 30)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct fd_pool fd_pool;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static unsigned fork_count;
static _Thread_local struct error last_error;

static void lock_all(void)
{
    pthread_mutex_lock(&mutex);
    pthread_mutex_lock(&fd_pool.mutex);
}

static void unlock_all(void)
{
    pthread_mutex_unlock(&fd_pool.mutex);
    pthread_mutex_unlock(&mutex);
}

static void resume_child(void)
{
    fork_count++;
    sigbus_after_fork();
    unlock_all();
}

static void start(void)
{
    fd_pool_init(&fd_pool, MOST_MAPPED_BYTES);
    pthread_atfork(lock_all, unlock_all, resume_child);
}

pthread_mutex_t *process_mutex(void)
{
    pthread_once(&once, start);
    return &mutex;
}

struct fd_pool *process_fd_pool(void)
{
    pthread_once(&once, start);
    return &fd_pool;
}

unsigned process_fork_count(void)
{
    return fork_count;
}

struct error *process_error(void)
{
    return &last_error;
}

const char *batchfs_error(void)
{
    return last_error.message;
}

const char *batchfs_version(void)
{
    return BATCHFS_VERSION;
}
