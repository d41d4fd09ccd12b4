#pragma once

#include "dataset/dataset.h"
#include "index/block_checksums.h"
#include "pack/destination.h"
#include "pack/layout.h"

/* Writes the shards that `destination` lacks, on several threads. `checksums` is by node, and is
 * set for each file that is written. */
int writer_run(struct dataset *dataset, const struct layout *layout,
               const struct destination *destination, uint64_t *checksums,
               const struct block_table *blocks, struct error *error);
