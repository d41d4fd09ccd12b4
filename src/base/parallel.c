#include "base/parallel.h"

#include <stdatomic.h>

#include "base/cleanup.h"
#include "base/number.h"
#include "base/thread.h"

struct shared_work {
    size_t count;
    int (*run)(void *context, size_t position, struct error *error);
    void *context;
    atomic_size_t next;
    atomic_int failure;
    struct error *error;
};

static void *work(void *context)
{
    struct shared_work *shared = context;
    for (size_t position; shared->failure == 0 && (position = shared->next++) < shared->count;) {
        struct error error;
        int result = shared->run(shared->context, position, &error);
        if (result < 0 && atomic_compare_exchange_strong(&shared->failure, &(int){0}, result))
            *shared->error = error;
    }
    return NULL;
}

int parallel_run(size_t count, unsigned thread_count,
                 int (*run)(void *context, size_t position, struct error *error), void *context,
                 struct error *error)
{
    struct shared_work shared = {.count = count, .run = run, .context = context, .error = error};
    AUTO(free) pthread_t *threads = calloc(thread_count, sizeof(*threads));
    size_t started = 0;
    while (threads && started + 1 < MIN(count, thread_count) &&
           thread_start(&threads[started], work, &shared) == 0)
        started++;
    work(&shared);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return shared.failure;
}
