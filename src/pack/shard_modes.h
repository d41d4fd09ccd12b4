#pragma once

#include "dataset/dataset.h"
#include "pack/destination.h"
#include "pack/layout.h"

/* Closes each shard to whoever could not read all of its members in the source, and warns of it. A
 * bucket has no modes, so there it only warns. */
int shard_modes_restrict(const struct dataset *dataset, const struct destination *destination,
                         struct layout *layout, struct error *error);
