/* A view is something made for one user's rights: an epoch, or a list on a shared mount. Its serial
 * number is part of its nodes' ids. The kernel looks its name up at every use, so only the latest
 * need be kept: an id that has gone gives ESTALE, and the kernel then looks again. Any thread may
 * call these. */
#pragma once

#include <sys/queue.h>

#include "epoch/epoch.h"
#include "session/file_list.h"

struct view_key {
    const char *name;
    uid_t uid;
    /* Epochs that agree in these have the same split. */
    struct dataset *dataset;
    struct rights *rights;
    uint32_t directory;
    uint64_t from; /* the number of a named batch's archive, or 0 */
};

struct view {
    struct views *owner;
    struct view_key key;
    uint32_t serial;
    struct epoch *epoch;
    struct listing *listing;
    unsigned holders;
    bool is_retired;
    TAILQ_ENTRY(view) link;
    char name[];
};

int views_create(struct views **views);

/* None may be held. */
void views_free(struct views *views);

/* Gives a new view its epoch or listing. `split` is one to share, or NULL. */
struct view_maker {
    int (*make)(struct view *view, struct split *split, const void *context);
    const void *context;
};

int views_find_or_make(struct views *views, const struct view_key *key, struct view_maker maker,
                       uint32_t *serial);

/* A view stays while it is held. NULL if it has gone. */
struct view *views_hold(struct views *views, uint32_t serial);
void view_let_go(struct view *view);
DEFINE_CLEANUP(struct view, view_let_go)

/* Drops every view once it is not held, so that none keeps an old version alive. */
void views_retire(struct views *views);
