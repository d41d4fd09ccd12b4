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

struct sweeper {
    struct generations *generations;
    struct fuse_session *session;
    pthread_t thread;
    sem_t stop;
};

static bool may_go_on(const struct sweeper *sweeper, const struct generation *generation)
{
    return !generation->was_used && generation->references > 1 &&
           !fuse_session_exited(sweeper->session);
}

/* The root's names are the current generation's by now. */
static void drop_name(const struct sweeper *sweeper, const struct generation *generation,
                      struct text path)
{
    const struct index *index = generation->dataset->index;
    uint32_t parent = index_find(index, path_parent(path));
    struct path name;
    if (parent != INDEX_ROOT && parent != INDEX_NONE && path_set(&name, path_base(path)) == 0)
        fuse_lowlevel_notify_inval_entry(sweeper->session, tree_id(generation, parent), name.data,
                                         name.size);
}

static void sweep(const struct sweeper *sweeper, struct generation *generation)
{
    const struct index *index = generation->dataset->index;
    struct path missing;
    while (may_go_on(sweeper, generation) && generation_take_missing(generation, &missing))
        drop_name(sweeper, generation, path_text(&missing));
    for (uint32_t number = 0; number < index_node_count(index); number++) {
        if (!bitset_has(&generation->named, number))
            continue;
        if (!may_go_on(sweeper, generation))
            return;
        bitset_remove(&generation->named, number);
        drop_name(sweeper, generation, index_path(index, index_node(index, number)));
    }
}

static void visit(const struct sweeper *sweeper, struct generation *generation)
{
    if (atomic_exchange(&generation->was_used, false)) {
        generation->is_swept = false;
    } else if (!generation->is_swept) {
        sweep(sweeper, generation);
        generation->is_swept = true;
    }
}

/* Returns false once it is told to stop. */
static bool wait_a_tick(struct sweeper *sweeper)
{
    struct timespec until = clock_after_ms(TICK_MS);
    return sem_clockwait(&sweeper->stop, CLOCK_MONOTONIC, &until) < 0;
}

static void *run(void *context)
{
    struct sweeper *sweeper = context;
    while (wait_a_tick(sweeper)) {
        struct generation *generation = generations_current(sweeper->generations);
        while ((generation = generation_trade_for_older(generation)))
            visit(sweeper, generation);
    }
    return NULL;
}

int sweeper_start(struct generations *generations, struct fuse_session *session,
                  struct sweeper **sweeper)
{
    AUTO(free) struct sweeper *started = malloc(sizeof(*started));
    if (!started)
        return -ENOMEM;
    *started = (struct sweeper){.generations = generations, .session = session};
    sem_init(&started->stop, 0, 0);
    TRY(thread_start(&started->thread, run, started));
    *sweeper = TAKE(started);
    return 0;
}

void sweeper_stop(struct sweeper *sweeper)
{
    if (!sweeper)
        return;
    sem_post(&sweeper->stop);
    pthread_join(sweeper->thread, NULL);
    free(sweeper);
}
