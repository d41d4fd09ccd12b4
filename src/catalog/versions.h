/* Which version a command gets. The caller owns the index of each version that these give. */
#pragma once

#include <inttypes.h>

#include "catalog/indexer.h"

#define VERSION_ID_FORMAT "%016" PRIx64

/* The one that version= names, or else the newest. With `may_scan`, a source that has none is
 * indexed first; without, that fails with -ENOENT. */
int versions_open(const struct source_set *source_set, bool may_scan, struct version *version,
                  struct error *error);

struct update {
    bool publish;
    enum checksum_choice checksums;
};

/* Looks at the sources, and makes a version if they have changed. A published index is taken as it
 * is, unless the update publishes. */
int versions_update(const struct source_set *source_set, struct update update,
                    struct version *version, struct error *error);

/* Updates the versions, and gives a dataset for the newest. If that is `current` still, it gives
 * NULL, and `current` forgets what it found changed or damaged. */
int versions_renew(struct dataset *current, struct dataset **renewed, struct error *error);

/* Returns 1 if versions_update would give something else. It lists sources, and reads none. */
int versions_is_behind(const struct dataset *dataset, const atomic_bool *cancelled,
                       struct error *error);
