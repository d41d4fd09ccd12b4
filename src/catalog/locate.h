/* Where a collection's versions are kept. A published index wins over a local one. */
#pragma once

#include "catalog/version_dir.h"
#include "dataset/source_set.h"

/* Present from the start of a pack to its end. */
#define PACK_RECIPE RESERVED_NAME "/pack"
#define PACKING_MARKER RESERVED_NAME "/packing"

enum history_use {
    HISTORY_READ,
    HISTORY_READ_EVEN_OFFLINE, /* what is known here will do when the store is down */
    HISTORY_PUBLISH,           /* the published one, even if that is still empty */
};

/* The store that one part uses, and its archive mode. */
int history_of_part(const struct collection *collection, size_t part, enum history_use use,
                    struct store **store, enum archive_mode *archives, struct error *error);

/* The store of several parts together. `modes` has what history_of_part gave for each. */
int history_combined(const struct collection *collection, const enum archive_mode *modes,
                     struct store **store, struct error *error);

/* The store whose versions are the collection's: its only part's, or that of them all combined. */
int history_of_collection(const struct collection *collection, struct store **store,
                          struct error *error);

/* The store beside a source, whether or not it is in use. */
int history_published(const struct collection *collection, const struct source *source,
                      enum archive_mode archives, struct store **store, struct error *error);
