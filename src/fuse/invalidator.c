/* It sweeps a generation only while nobody uses it. A job that runs on in an old version so keeps
 * what the kernel has cached, and a notice, which locks its directory, does not wait for lookups
 * that a daemon on its way out would never answer. */
#include "fuse/invalidator.h"

#include <semaphore.h>

#include "base/clock.h"
#include "base/thread.h"
#include "fuse/node.h"

enum {
    TICK_MS = 500,
};

struct invalidator {
    struct generations *generations;
    struct fuse_session *session;
    pthread_t thread;
    sem_t stop;
};

static bool may_go_on(const struct invalidator *invalidator, const struct generation *generation)
{
    return !generation->was_used && generation->references > 1 &&
           !fuse_session_exited(invalidator->session);
}

/* The root's names are the current generation's by now. */
static void drop_name(const struct invalidator *invalidator, const struct generation *generation,
                      struct slice path)
{
    const struct index *index = generation->dataset->index;
    uint32_t parent = index_find(index, path_parent(path));
    struct path name;
    if (parent != INDEX_ROOT && parent != INDEX_NONE && path_set(&name, path_base(path)) == 0)
        fuse_lowlevel_notify_inval_entry(invalidator->session, tree_id(generation, parent),
                                         name.data, name.size);
}

static void sweep(const struct invalidator *invalidator, struct generation *generation)
{
    const struct index *index = generation->dataset->index;
    struct path missing;
    while (may_go_on(invalidator, generation) && generation_take_missing(generation, &missing))
        drop_name(invalidator, generation, path_slice(&missing));
    for (uint32_t number = 0; number < index_node_count(index); number++) {
        if (!bitset_has(&generation->named, number))
            continue;
        if (!may_go_on(invalidator, generation))
            return;
        bitset_remove(&generation->named, number);
        drop_name(invalidator, generation, index_path(index, index_node(index, number)));
    }
}

static void visit(const struct invalidator *invalidator, struct generation *generation)
{
    if (atomic_exchange(&generation->was_used, false)) {
        generation->is_swept = false;
    } else if (!generation->is_swept) {
        sweep(invalidator, generation);
        generation->is_swept = true;
    }
}

/* Returns false once it is told to stop. */
static bool wait_a_tick(struct invalidator *invalidator)
{
    struct timespec until = clock_after_ms(TICK_MS);
    return sem_clockwait(&invalidator->stop, CLOCK_MONOTONIC, &until) < 0;
}

static void *run(void *context)
{
    struct invalidator *invalidator = context;
    while (wait_a_tick(invalidator)) {
        struct generation *generation = generations_current(invalidator->generations);
        while ((generation = generation_next_older(generation)))
            visit(invalidator, generation);
    }
    return NULL;
}

int invalidator_start(struct generations *generations, struct fuse_session *session,
                      struct invalidator **invalidator)
{
    AUTO(free) struct invalidator *started = malloc(sizeof(*started));
    if (!started)
        return -ENOMEM;
    *started = (struct invalidator){.generations = generations, .session = session};
    sem_init(&started->stop, 0, 0);
    TRY(thread_start(&started->thread, run, started));
    *invalidator = TAKE(started);
    return 0;
}

void invalidator_stop(struct invalidator *invalidator)
{
    if (!invalidator)
        return;
    sem_post(&invalidator->stop);
    pthread_join(invalidator->thread, NULL);
    free(invalidator);
}
