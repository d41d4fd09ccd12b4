/* Makes the kernel let go of old generations.
 *
 * Dropping a name of the root frees only those below it that are not in use at that moment. The
 * others, and those that a working directory leads to later, stay cached until memory is short, and
 * keep their parents with them. So they are dropped one by one. Whoever holds one goes on using it,
 * and the kernel then forgets it with its last user. */
#pragma once

#include <fuse_lowlevel.h>

#include "fuse/generation.h"

struct invalidator;

int invalidator_start(struct generations *generations, struct fuse_session *session,
                      struct invalidator **invalidator);

/* Takes NULL too. It is due before the session is unmounted. */
void invalidator_stop(struct invalidator *invalidator);
