#include "backend/io_pool.h"

#include "base/lock.h"
#include "base/thread.h"

enum {
    MOST_THREADS = 32
};

struct io_pool {
    struct executor base;
    int (*serve)(struct request *request);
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

static struct request *take_request(struct io_pool *pool)
{
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct request *request = TAILQ_FIRST(&pool->queues[priority]);
        if (!request ||
            (priority == PRIORITY_BACKGROUND && pool->background_count == MOST_THREADS / 2))
            continue;
        TAILQ_REMOVE(&pool->queues[priority], request, progress.link);
        pool->queued_count--;
        request->progress.stage = STAGE_RUNNING;
        return request;
    }
    return NULL;
}

static void *work(void *context)
{
    struct io_pool *pool = context;
    LOCKED(&pool->mutex);
    for (struct request *request; (request = take_request(pool)) || !pool->stopping;) {
        if (!request) {
            pool->idle_count++;
            pthread_cond_wait(&pool->has_work, &pool->mutex);
            pool->idle_count--;
            continue;
        }
        bool is_cancelled = pool->stopping || request->progress.is_cancelled;
        bool is_background = request->priority == PRIORITY_BACKGROUND;
        pool->background_count += is_background;
        pthread_mutex_unlock(&pool->mutex);
        request->result = is_cancelled ? -ECANCELED : pool->serve(request);
        if (request->result < 0)
            request_set_cause(request, "%s", strerror(-request->result));
        request->done(request);
        pthread_mutex_lock(&pool->mutex);
        pool->background_count -= is_background;
    }
    return NULL;
}

static void start_request(struct executor *base, struct request *request)
{
    struct io_pool *pool = (struct io_pool *)base;
    LOCKED(&pool->mutex);
    request->progress = (struct progress){.stage = STAGE_QUEUED};
    TAILQ_INSERT_TAIL(&pool->queues[request->priority], request, progress.link);
    if (++pool->queued_count > pool->idle_count && pool->thread_count < MOST_THREADS &&
        thread_start(&pool->threads[pool->thread_count], work, pool) == 0)
        pool->thread_count++;
    pthread_cond_signal(&pool->has_work);
}

static void promote_request(struct executor *base, struct request *request)
{
    struct io_pool *pool = (struct io_pool *)base;
    LOCKED(&pool->mutex);
    if (request->progress.stage != STAGE_QUEUED || request->priority == PRIORITY_DEMAND)
        return;
    TAILQ_REMOVE(&pool->queues[request->priority], request, progress.link);
    request->priority = PRIORITY_DEMAND;
    TAILQ_INSERT_TAIL(&pool->queues[PRIORITY_DEMAND], request, progress.link);
    pthread_cond_signal(&pool->has_work);
}

static void cancel_request(struct executor *base, struct request *request)
{
    LOCKED(&((struct io_pool *)base)->mutex);
    request->progress.is_cancelled = true;
}

int io_pool_create(int (*serve)(struct request *request), struct executor **executor)
{
    struct io_pool *created = malloc(sizeof(*created));
    if (!created)
        return -ENOMEM;
    *created = (struct io_pool){
        .base = {start_request, promote_request, cancel_request},
        .serve = serve,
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
    struct io_pool *pool = (struct io_pool *)base;
    if (!pool)
        return;
    {
        LOCKED(&pool->mutex);
        pool->stopping = true;
        pthread_cond_broadcast(&pool->has_work);
    }
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool);
}
