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

struct io_pool {
    struct executor base;
    const struct source *source;
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    bool stopping;
    struct request_list queues[PRIORITY_COUNT];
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
    request->found = (struct validator){(uint64_t)status.st_size, signature_stamp(&status), ""};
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
        request->inode_id = signature_inode_id(fd);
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

static struct request *take_request(struct io_pool *executor)
{
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct request *request = TAILQ_FIRST(&executor->queues[priority]);
        if (!request ||
            (priority == PRIORITY_BACKGROUND && executor->background_count == MOST_THREADS / 2))
            continue;
        TAILQ_REMOVE(&executor->queues[priority], request, progress.link);
        executor->queued_count--;
        request->progress.stage = RUNNING;
        return request;
    }
    return NULL;
}

static void *work(void *context)
{
    struct io_pool *executor = context;
    LOCKED(&executor->mutex);
    for (struct request *request; (request = take_request(executor)) || !executor->stopping;) {
        if (!request) {
            executor->idle_count++;
            pthread_cond_wait(&executor->has_work, &executor->mutex);
            executor->idle_count--;
            continue;
        }
        bool is_cancelled = executor->stopping || request->progress.is_cancelled;
        bool is_background = request->priority == PRIORITY_BACKGROUND;
        executor->background_count += is_background;
        pthread_mutex_unlock(&executor->mutex);
        request->result = is_cancelled ? -ECANCELED : serve(executor->source, request);
        if (request->result < 0)
            request_set_cause(request, "%s", strerror(-request->result));
        request->done(request);
        pthread_mutex_lock(&executor->mutex);
        executor->background_count -= is_background;
    }
    return NULL;
}

static void start_request(struct executor *base, struct request *request)
{
    struct io_pool *executor = (struct io_pool *)base;
    LOCKED(&executor->mutex);
    request->progress = (struct progress){.stage = QUEUED};
    TAILQ_INSERT_TAIL(&executor->queues[request->priority], request, progress.link);
    if (++executor->queued_count > executor->idle_count && executor->thread_count < MOST_THREADS &&
        thread_start(&executor->threads[executor->thread_count], work, executor) == 0)
        executor->thread_count++;
    pthread_cond_signal(&executor->has_work);
}

static void promote_request(struct executor *base, struct request *request)
{
    struct io_pool *executor = (struct io_pool *)base;
    LOCKED(&executor->mutex);
    if (request->progress.stage != QUEUED || request->priority == PRIORITY_DEMAND)
        return;
    TAILQ_REMOVE(&executor->queues[request->priority], request, progress.link);
    request->priority = PRIORITY_DEMAND;
    TAILQ_INSERT_TAIL(&executor->queues[PRIORITY_DEMAND], request, progress.link);
    pthread_cond_signal(&executor->has_work);
}

static void cancel_request(struct executor *base, struct request *request)
{
    LOCKED(&((struct io_pool *)base)->mutex);
    request->progress.is_cancelled = true;
}

int io_pool_create(const struct source *source, struct executor **executor)
{
    struct io_pool *created = malloc(sizeof(*created));
    if (!created)
        return -ENOMEM;
    *created = (struct io_pool){
        .base = {start_request, promote_request, cancel_request},
        .source = source,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
    };
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++)
        TAILQ_INIT(&created->queues[priority]);
    *executor = &created->base;
    return 0;
}

void io_pool_free(struct executor *base)
{
    struct io_pool *executor = (struct io_pool *)base;
    if (!executor)
        return;
    {
        LOCKED(&executor->mutex);
        executor->stopping = true;
        pthread_cond_broadcast(&executor->has_work);
    }
    for (unsigned i = 0; i < executor->thread_count; i++)
        pthread_join(executor->threads[i], NULL);
    free(executor);
}
