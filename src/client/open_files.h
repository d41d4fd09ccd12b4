/* The files that a client keeps open for direct reads, by their stamps. A file that could not be
 * opened, or was not the right one, is kept too, so that it is not tried for every batch. */
#pragma once

#include <batchfs/control.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "io/mapping.h"

struct holding {
    uint64_t stamp; /* 0 for the cache's file, whose records prove themselves */
    int fd;
    uint64_t size;
    struct mapping mapping;
    bool may_map;
    atomic_bool is_refused;
    atomic_bool always_waits; /* its file system has no RWF_NOWAIT */
    unsigned users;
    LIST_ENTRY(holding) bucket_link;
    TAILQ_ENTRY(holding) idle_link;
};

struct holdings;

struct holdings *holdings_create(bool may_map);
void holdings_free(struct holdings *holdings);

/* How many files it can keep open. To open one, it may close an idle one of any client. */
size_t holdings_capacity(const struct holdings *holdings);

/* The stamp under which a place's file is kept. */
static inline uint64_t holding_stamp(const struct batchfs_place *place)
{
    return place->kind == BATCHFS_PLACE_SOURCE ? place->proof : 0;
}

/* These two pin what they return. NULL: it is not kept; there is no room for it. */
struct holding *holdings_find(struct holdings *holdings, uint64_t stamp);
struct holding *holdings_open(struct holdings *holdings, uint64_t stamp, const char *path);

void holding_unpin(struct holding *holding);

/* Whether the file is still what its stamp says. If not, it is refused from now on. */
bool holding_prove(struct holding *holding);

/* Counts a read of `place`, and returns its bytes if the file is mapped, else NULL. */
const char *holding_map(struct holding *holding, const struct batchfs_place *place);
