/* A lock on a prefix in a store, which ends by itself if its holder dies. It needs no conditional
 * requests, only listings that show what has been written.
 *
 * Whoever wants it writes `PREFIX/writers/NAME`, and holds it if a listing then shows no other.
 * The holder keeps rewriting `NAME.beat`. Once that has stopped for long enough, another may delete
 * NAME, which the holder never writes again, and so cannot fail to miss. */
#pragma once

#include "backend/source.h"

#define LEASE_DIRECTORY "writers"

struct lease;

/* Fails with -EBUSY if the holder is alive and does not soon finish. `source` must outlive it. */
int lease_take(const struct source *source, const char *prefix, struct lease **lease,
               struct error *error);

/* Call it just before each write or deletion that another writer could be harmed by. It fails with
 * -EBUSY if the lease has been taken away. Any thread may call it, and `lease` may be NULL. */
int lease_confirm(struct lease *lease, struct error *error);

void lease_release(struct lease *lease);
DEFINE_CLEANUP(struct lease, lease_release)
