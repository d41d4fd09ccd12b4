/* Makes a version from the newest one, by taking names out or adding shards. Unlike a scan, it
 * takes the rest as it was indexed, and reads none of that data. */
#pragma once

#include "catalog/indexer.h"

/* It starts zeroed but for `task`, and must be released even after a failure. */
struct editor {
    struct index_task task;
    struct version newest;    /* loaded whole */
    struct removals removals; /* the caller may add to them */
    uint64_t listing_state;
};

/* Locks the task's directory, which must have a version. */
int editor_open(struct editor *editor, struct error *error);
void editor_release(struct editor *editor);
DEFINE_RELEASE(struct editor, editor_release)

/* Makes a version without what the removals now cover. */
int editor_remove(const struct editor *editor, struct version *version, struct error *error);

/* Makes a version that also has all that the task's source now lists, which must all be new. The
 * caller restricts the directory (version_dir.h). */
int editor_add(const struct editor *editor, struct version *version, struct error *error);
