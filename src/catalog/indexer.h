/* Makes index versions. Each call locks its directory, and gives the newest version instead when
 * nothing has changed since that one. */
#pragma once

#include "catalog/version_dir.h"
#include "dataset/dataset.h"

/* Gives 0 for a file whose checksum has to be worked out. It also fills in `blocks` if it can, as
 * index_copy_checksums does. */
struct known_checksums {
    uint64_t (*recall)(const void *context, const struct index *index,
                       const struct index_node *file, uint64_t *blocks);
    const void *context;
};

enum checksum_choice {
    CHECKSUMS_AS_BEFORE, /* as in the newest version, and off if there is none */
    CHECKSUMS_ON,
    CHECKSUMS_OFF,
};

struct index_task {
    const struct source_set *source_set;
    size_t submount;
    struct version_dir *dir;
    enum archive_mode archives;
    enum checksum_choice checksums;
    bool accepts_changes;              /* a published checksum may change with no sign of an edit */
    struct known_checksums known;      /* besides those of the version before; or zeroes */
    const struct stat *anonymous_root; /* see scan_options */
    struct input_override input_override;
    struct index *const *donors; /* see scan_options for these three */
    uint32_t donor_count;
    struct scan_share share;
    const struct removals *removals;       /* if set, they replace those of the version before */
    const struct version_dir *predecessor; /* whose removals a first version takes, or NULL */
};

int indexer_scan(const struct index_task *task, struct version *version, struct error *error);

/* The same for a published directory, and joins the shares beside it (shares.h). If the task has a
 * share, it makes only that. */
int indexer_publish(const struct index_task *task, struct version *version, struct error *error);

/* Makes a sealed builder the next version, with checksums if `previous` has them. The directory is
 * locked, and all of `previous` has just been loaded from it. */
int indexer_commit(const struct index_task *task, struct builder *builder,
                   const struct index *previous, struct version *version, struct error *error);

/* Joins a version of each of the set's submounts, reading no source. */
int indexer_combine(const struct source_set *source_set, const struct version *versions,
                    struct version_dir *dir, struct version *version, struct error *error);

/* The state of a combined index is the sum of this over its submounts' states. */
uint64_t indexer_submount_state(size_t submount, uint64_t state);

/* Published versions may have no state of their own, so their ids stand in. */
uint64_t indexer_version_state(const struct version *version);
