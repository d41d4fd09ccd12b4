/* What the tree's permissions give one user, by the kernel's rules. Rights never change, so any
 * thread may use them. NULL stands for all rights, in every function. */
#pragma once

#include "base/bitset.h"
#include "dataset/dataset.h"

/* Overrides of what the index and the source say. Zeroed, there are none. */
struct ownership {
    bool has_uid;
    bool has_gid;
    bool has_umask;
    uid_t uid;
    gid_t gid;
    mode_t umask;
};

/* The owner and mode that the tree shows, and so what the kernel and these rights go by. */
struct protection ownership_show(const struct ownership *ownership, const struct dataset *dataset,
                                 const struct index_node *node);

struct identity {
    uid_t uid;
    gid_t gid;
    bool knows_groups; /* if not, a node must allow both its group and others */
    size_t group_count;
    const gid_t *groups;
};

struct rights;

/* `ownership` must outlive them. */
int rights_create(const struct ownership *ownership, const struct identity *identity,
                  struct rights **rights);
struct rights *rights_ref(struct rights *rights);
void rights_unref(struct rights *rights);
DEFINE_CLEANUP(struct rights, rights_unref)

/* For a user who has yet to be identified. */
struct rights *rights_to_nothing(void);

bool rights_equal(const struct rights *a, const struct rights *b);

/* `wanted` is R_OK, X_OK or both. It says nothing of the node's ancestors. */
bool rights_allow(const struct rights *rights, const struct dataset *dataset,
                  const struct index_node *node, int wanted);

/* One step of a walk down from a directory that the user can reach. Returns whether node `number`
 * is a file or a link that it may read, and sets `next` past whatever the user could not list. */
bool rights_walk(const struct rights *rights, const struct dataset *dataset, uint32_t number,
                 uint32_t *next);

/* Adds all that such a walk finds to `found`, counting from `directory`. */
void rights_walk_all(const struct rights *rights, const struct dataset *dataset, uint32_t directory,
                     struct bitset *found);
