/* What `mount` and `serve` have in common. */
#pragma once

#include "dataset/dataset.h"

/* Indexes the sources first if they have no index, and tunes the allocator for a long life. */
int daemon_open_dataset(struct source_set *source_set, struct dataset **dataset,
                        struct error *error);
