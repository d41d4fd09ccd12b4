/* The shares of a scan that `index --part` spreads over several machines. Each is the index of some
 * of the source's files, published like any other in a directory beside the dataset's own:
 * `LABEL-HASH.K-of-N`. The next whole version takes their entries and checksums, and deletes them.
 */
#pragma once

#include "catalog/version_dir.h"
#include "dataset/source_set.h"

/* A zeroed struct has none. */
struct shares {
    uint32_t count;
    struct index **indexes;
};

/* Opens the shares beside a published directory, if there are any. Fails with -ENOENT, and names
 * them, if some are missing or unfinished. Release them even after a failure. */
int shares_open(const struct version_dir *dir, struct shares *shares, struct error *error);
void shares_release(struct shares *shares);
DEFINE_RELEASE(struct shares, shares_release)

/* The archive modes for which the source has shares, as bits. Those that cannot be listed count as
 * none. */
unsigned shares_find_modes(const struct source_set *source_set, const struct source *source);

/* Before a join: takes the shares' archive mode if the user named none, and otherwise warns of
 * shares that will be left. It fails if there is a choice. */
int shares_adopt_archives(struct source_set *source_set, struct error *error);

int shares_remove(const struct version_dir *dir, uint32_t count, struct error *error);
