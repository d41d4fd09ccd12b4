/* Tells a direct client where a stream's payloads lie. These do what <batchfs/control.h> says of
 * BATCHFS_GET_PLACES and BATCHFS_GET_PATHS, and return how much of the structure they used. */
#pragma once

#include <batchfs/control.h>

#include "batch/stream.h"

int places_find(struct stream *stream, const struct asker *asker, struct batchfs_places *places);
int places_name_files(const struct plan *plan, const struct asker *asker,
                      struct batchfs_paths *paths);
