/* Where a collection's versions are kept. A published index wins over a local one. */
#pragma once

#include "dataset/collection.h"
#include "index/store.h"

/* Present from the start of a pack to its end. */
#define PACKING_MARKER RESERVED_NAME "/packing"

/* The store that one part uses, and its archive mode. With `publish` it is the published one, even
 * if that is still empty. */
int history_of_part(const struct collection *collection, size_t part, bool publish,
                    struct store **store, enum archive_mode *archives, struct error *error);

/* The store whose versions are the collection's: its only part's, or that of them all combined. */
int history_of_collection(const struct collection *collection, struct store **store,
                          struct error *error);

/* The store beside a source, whether or not it is in use. */
int history_published(const struct source *source, enum archive_mode archives, struct store **store,
                      struct error *error);
