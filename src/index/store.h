/* The directory that holds one source's index versions, `1.index`, `2.index` and so on. A version
 * gets its name only when it is whole and on disk, so a kill at any point leaves the earlier ones.
 */
#pragma once

#include "index/builder.h"
#include "index/index.h"

struct store {
    char *directory;
    int fd;
    int lock_fd;
};

/* Opens or makes the directory for `identity` under `parent`; NULL means the user's cache. */
int store_open(const char *parent, const char *label, const char *identity, struct store **store,
               struct error *error);
void store_close(struct store *store);
DEFINE_CLEANUP(struct store, store_close)

/* Waits until no other process is building here. The lock lasts until the store is closed. */
int store_lock(struct store *store, struct error *error);

/* Gives 0 when there is no version. */
int store_newest(const struct store *store, uint32_t *version, struct error *error);

int store_open_version(const struct store *store, uint32_t version, struct index **index,
                       struct error *error);

/* Finishes `builder` as the next version. The store must be locked. */
int store_commit(struct store *store, struct builder *builder, uint32_t *version,
                 struct error *error);
