#include "base/thread.h"

#include <signal.h>
#include <stdlib.h>

#include "base/number.h"

static pthread_key_t scratch_key;

int thread_start(pthread_t *thread, void *(*run)(void *context), void *context)
{
    sigset_t blocked;
    sigset_t previous;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGHUP);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    int result = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return -result;
}

static void create_scratch_key(void)
{
    pthread_key_create(&scratch_key, free);
}

char *thread_scratch(size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Thread_local size_t capacity;
    pthread_once(&once, create_scratch_key);
    char *scratch = pthread_getspecific(scratch_key);
    if (scratch && size <= capacity)
        return scratch;
    free(scratch);
    capacity = round_up(MAX(size, 1), MIB);
    scratch = aligned_alloc(4 * KIB, capacity);
    pthread_setspecific(scratch_key, scratch);
    return scratch;
}
