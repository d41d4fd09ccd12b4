#include "backend/io_pool.h"

#include "base/counters.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/number.h"
#include "base/thread.h"
#include "io/file_signature.h"

#define CHUNK MIB

enum {
    MOST_THREADS = 32
};

struct file_runner {
    struct runner base;
    const struct source *source;
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    bool stopping;
    struct request_list queues[URGENCY_COUNT];
    unsigned queued_count;
    unsigned idle_count;
    unsigned background_count;
    unsigned thread_count;
    pthread_t threads[MOST_THREADS];
};

static int identify(int fd, struct request *request)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    request->found = (struct validator){(uint64_t)status.st_size, identity_stamp(&status), ""};
    if (!S_ISREG(status.st_mode) ||
        (request->expected.stamp != 0 && request->found.stamp != request->expected.stamp))
        return -ESTALE;
    request->expected = request->found;
    return 0;
}

/* The stamp is compared after the copy too, which is what makes a racing writer harmless. */
static int serve(const struct source *source, struct request *request)
{
    AUTO(close) int fd = source_open_object(source, request->path);
    if (fd < 0)
        return fd == -ENOTDIR || fd == -ELOOP ? -ENOENT : fd;
    TRY(identify(fd, request));
    counters_add(COUNTER_SOURCE_REQUESTS, 1);
    if (request->kind == REQUEST_PROBE) {
        request->lineage = identity_lineage(fd);
        return 0;
    }
    char *chunk = thread_scratch(MIN(request->size, CHUNK));
    for (uint64_t done = 0, step; done < request->size; done += step) {
        step = MIN(request->size - done, CHUNK);
        ssize_t count = chunk ? file_read_at(fd, chunk, step, request->offset + done) : -ENOMEM;
        if (count < (ssize_t)step)
            return count < 0 ? (int)count : -ESTALE;
        request->receive(request, done, chunk, step);
        counters_add(COUNTER_SOURCE_BYTES, step);
    }
    return identify(fd, request);
}

static struct request *take_request(struct file_runner *runner)
{
    for (enum urgency urgency = 0; urgency < URGENCY_COUNT; urgency++) {
        struct request *request = TAILQ_FIRST(&runner->queues[urgency]);
        if (!request ||
            (urgency == URGENCY_BACKGROUND && runner->background_count == MOST_THREADS / 2))
            continue;
        TAILQ_REMOVE(&runner->queues[urgency], request, progress.link);
        runner->queued_count--;
        request->progress.stage = RUNNING;
        return request;
    }
    return NULL;
}

static void *work(void *context)
{
    struct file_runner *runner = context;
    LOCKED(&runner->mutex);
    for (struct request *request; (request = take_request(runner)) || !runner->stopping;) {
        if (!request) {
            runner->idle_count++;
            pthread_cond_wait(&runner->has_work, &runner->mutex);
            runner->idle_count--;
            continue;
        }
        bool is_cancelled = runner->stopping || request->progress.is_cancelled;
        bool is_background = request->urgency == URGENCY_BACKGROUND;
        runner->background_count += is_background;
        pthread_mutex_unlock(&runner->mutex);
        request->result = is_cancelled ? -ECANCELED : serve(runner->source, request);
        if (request->result < 0)
            request_set_cause(request, "%s", strerror(-request->result));
        request->done(request);
        pthread_mutex_lock(&runner->mutex);
        runner->background_count -= is_background;
    }
    return NULL;
}

static void start_request(struct runner *base, struct request *request)
{
    struct file_runner *runner = (struct file_runner *)base;
    LOCKED(&runner->mutex);
    request->progress = (struct progress){.stage = QUEUED};
    TAILQ_INSERT_TAIL(&runner->queues[request->urgency], request, progress.link);
    if (++runner->queued_count > runner->idle_count && runner->thread_count < MOST_THREADS &&
        thread_start(&runner->threads[runner->thread_count], work, runner) == 0)
        runner->thread_count++;
    pthread_cond_signal(&runner->has_work);
}

static void hurry_request(struct runner *base, struct request *request)
{
    struct file_runner *runner = (struct file_runner *)base;
    LOCKED(&runner->mutex);
    if (request->progress.stage != QUEUED || request->urgency == URGENCY_DEMAND)
        return;
    TAILQ_REMOVE(&runner->queues[request->urgency], request, progress.link);
    request->urgency = URGENCY_DEMAND;
    TAILQ_INSERT_TAIL(&runner->queues[URGENCY_DEMAND], request, progress.link);
    pthread_cond_signal(&runner->has_work);
}

static void cancel_request(struct runner *base, struct request *request)
{
    LOCKED(&((struct file_runner *)base)->mutex);
    request->progress.is_cancelled = true;
}

int file_runner_create(const struct source *source, struct runner **runner)
{
    struct file_runner *created = malloc(sizeof(*created));
    if (!created)
        return -ENOMEM;
    *created = (struct file_runner){
        .base = {start_request, hurry_request, cancel_request},
        .source = source,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
    };
    for (enum urgency urgency = 0; urgency < URGENCY_COUNT; urgency++)
        TAILQ_INIT(&created->queues[urgency]);
    *runner = &created->base;
    return 0;
}

void file_runner_free(struct runner *base)
{
    struct file_runner *runner = (struct file_runner *)base;
    if (!runner)
        return;
    {
        LOCKED(&runner->mutex);
        runner->stopping = true;
        pthread_cond_broadcast(&runner->has_work);
    }
    for (unsigned i = 0; i < runner->thread_count; i++)
        pthread_join(runner->threads[i], NULL);
    free(runner);
}
