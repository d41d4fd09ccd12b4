#include "client/process.h"

#include <batchfs.h>

#include "io/sigbus.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static unsigned fork_count;
static _Thread_local struct error last_error;

static void before_fork(void)
{
    pthread_mutex_lock(&mutex);
}

static void resume_parent(void)
{
    pthread_mutex_unlock(&mutex);
}

static void resume_child(void)
{
    fork_count++;
    sigbus_after_fork();
    pthread_mutex_unlock(&mutex);
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, resume_parent, resume_child);
}

pthread_mutex_t *process_mutex(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return &mutex;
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
