#include "cli/progress.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

struct progress_task {
    int (*call)(void *context);
    void *context;
    int result;
};

static void *run_task(void *context)
{
    struct progress_task *task = context;
    task->result = task->call(task->context);
    return NULL;
}

int progress_run(const char *activity, int (*call)(void *context), void *context)
{
    struct progress_task task = {.call = call, .context = context};
    pthread_t thread;
    TRY(thread_start(&thread, run_task, &task));
    int64_t started = clock_ms();
    do
        log_progress("%s: %" PRId64 " s", activity, (clock_ms() - started) / 1000);
    while (pthread_timedjoin_np(thread, NULL, &(struct timespec){.tv_sec = time(NULL) + 1}) != 0);
    log_progress_end();
    return task.result;
}
