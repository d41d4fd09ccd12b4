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
    struct cred *cred;
    uint32_t directory;
    uint64_t from; /* the number of a named batch's archive, or 0 */
};

struct view {
    struct user_node_cache *owner;
    struct view_key key;
    uint32_t serial;
    struct epoch *epoch;
    struct file_list *listing;
    unsigned holders;
    bool is_retired;
    TAILQ_ENTRY(view) link;
    char name[];
};

int user_node_cache_create(struct user_node_cache **views);

/* None may be held. */
void user_node_cache_free(struct user_node_cache *views);

/* Gives a new view its epoch or listing. `split` is one to share, or NULL. */
struct view_maker {
    int (*make)(struct view *view, struct sample_set *split, const void *context);
    const void *context;
};

int user_node_cache_find_or_make(struct user_node_cache *views, const struct view_key *key,
                                 struct view_maker maker, uint32_t *serial);

/* A view stays while it is held. NULL if it has gone. */
struct view *user_node_cache_hold(struct user_node_cache *views, uint32_t serial);
void view_put(struct view *view);
DEFINE_CLEANUP(struct view, view_put)

/* Drops every view once it is not held, so that none keeps an old version alive. */
void user_node_cache_retire(struct user_node_cache *views);
