/* Tells whether a pack holds a tree's very bytes, which names, sizes and times do not. */
#pragma once

#include "dataset/dataset.h"
#include "pack/destination.h"

/* Reads every file of `source` that `removals` do not cover. It names those that `pack`, which is
 * loaded whole, lacks or has with another checksum, and then fails with -EEXIST. */
int compare_with_pack(struct dataset *source, const struct destination *destination,
                      const struct index *pack, const struct removals *removals,
                      struct error *error);
