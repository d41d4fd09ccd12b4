/* When a read into the page cache fails, the kernel asks again at once, which would double the time
 * that a reader waits on a dead store. So for a moment, the same bytes of the same node fail in the
 * same way. Any thread may call these. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

struct echo {
    uint64_t id;
    uint64_t start;
    uint64_t end;
    int64_t until_ms;
    int failure;
};

/* Starts zeroed, but for the mutex. */
struct echoes {
    pthread_mutex_t mutex;
    _Atomic int64_t until_ms; /* of the latest */
    unsigned count;
    struct echo latest[1024];
};

/* Keeps a failure that took long, since `began_us` on clock_us. */
void echoes_add(struct echoes *echoes, struct echo echo, int64_t began_us);

/* The failure to repeat, or 0. */
int echoes_find(struct echoes *echoes, uint64_t id, uint64_t offset);

/* Whoever opens the node afresh deserves a fresh try. */
void echoes_drop(struct echoes *echoes, uint64_t id);
