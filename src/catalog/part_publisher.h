/* Writes and deletes the parts of published versions. The caller holds their directory's lock. */
#pragma once

#include "backend/protection.h"
#include "backend/source.h"
#include "catalog/lease.h"
#include "index/removals.h"

struct part_destination {
    const struct source *remote; /* NULL for a local source */
    const char *directory;     /* that holds the roots: under a remote one, or else for messages */
    int directory_fd;          /* the same in a local one */
    struct protection readers; /* see index_mode.h */
    struct lease *lease;       /* in a remote one */
};

/* What a version is made of, besides a builder's entries. */
struct part_origins {
    const struct index
        *previous;             /* or NULL; what is loaded or kept of it is taken to be in place */
    struct section_plan *plan; /* or NULL */
};

/* Stores the parts of `whole`, and then writes its root to the empty file `root_fd`. */
int part_publisher_write(const struct part_destination *destination, const struct index *whole,
                         const struct removals *removals, struct part_origins origins,
                         const char *scratch_directory, int root_fd, struct error *error);

/* Fills `parts` with those that are there, for the next two. */
int part_publisher_list(const struct part_destination *destination, struct buffer *parts,
                        struct error *error);

/* Spares those that the root has. */
void part_publisher_spare(struct buffer *parts, const struct root *root);

/* Deletes those that were not spared. */
int part_publisher_remove(const struct part_destination *destination, const struct buffer *parts,
                          struct error *error);

/* Closes a local source's parts to all but their readers. */
int part_publisher_restrict(const struct part_destination *destination, struct error *error);
