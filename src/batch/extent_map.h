/* Tells a direct client where a stream's payloads lie. */
#pragma once

#include <batchfs/control.h>

#include "batch/stream.h"
#include "dataset/readv.h"

/* Finds as much of a file's `intent`, from `offset` on, as lies in one place. It never waits on a
 * store. */
bool places_locate(const struct dataset *dataset, const struct index_node *file,
                   struct intent intent, uint64_t offset, struct place *place);

/* These do what <batchfs/control.h> says of BATCHFS_GET_PLACES and BATCHFS_GET_PATHS, and return
 * how much of the structure they used. */
int places_find(struct stream *stream, const struct asker *asker, struct batchfs_places *places);
int places_name_files(const struct plan *plan, const struct asker *asker,
                      struct batchfs_paths *paths);
