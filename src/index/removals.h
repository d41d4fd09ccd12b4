/* The names that `batchfs remove` has taken out of a dataset. A name stands for itself and for all
 * that is under it. Each version in format 2 holds the whole set, and hands it on to the next. */
#pragma once

#include "base/u64_map.h"
#include "index/parts_writer.h"

/* A zeroed struct is an empty set. */
struct removals {
    struct buffer names;    /* each is terminated */
    struct u64_map offsets; /* in `names`, plus one, by hash */
    size_t count;
    uint64_t digest; /* of the names, in any order; 0 for none */
};

void removals_release(struct removals *removals);
DEFINE_RELEASE(struct removals, removals_release)

/* Returns 1 if the name is new, and 0 if not. */
int removals_add(struct removals *removals, struct slice name);

bool removals_has(const struct removals *removals, struct slice name);

/* Whether the path, or a directory above it, is in the set. That may be NULL. */
bool removals_cover(const struct removals *removals, struct slice path);

/* Gives the names in the order in which they were added. `*cursor` starts at 0. */
bool removals_next(const struct removals *removals, size_t *cursor, struct slice *name);

/* How many names the version keeps out. It loads nothing. */
uint64_t removals_count_in(const struct index *index);

/* Adds the version's names, in byte order. It fails as a load does (parts.h). */
int removals_read(const struct index *index, struct removals *removals, struct error *error);

/* Returns 1 if the version keeps out a name that `removals` do not cover. */
int removals_exceed(const struct index *index, const struct removals *removals,
                    struct error *error);

/* Adds their parts to a root that has all its others. `removals` may be NULL. */
int removals_write(const struct removals *removals, const struct parts_options *options,
                   struct root *root, struct error *error);
