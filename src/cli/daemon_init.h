/* What `mount` and `serve` have in common. */
#pragma once

#include "dataset/dataset.h"

/* Indexes the collection first if it has no index, and tunes the allocator for a long life. */
int serving_open_dataset(const struct collection *collection, struct dataset **dataset,
                         struct error *error);
