/* Tells a direct client where a stream's payloads lie. */
#pragma once

#include <batchfs/control.h>

#include "batch/stream.h"
#include "dataset/readv.h"

/* Finds as much of a file's `read_hint`, from `offset` on, as lies in one place. It never waits on
 * a store. */
bool extent_map_locate(const struct dataset *dataset, const struct index_node *file,
                       struct read_hint read_hint, uint64_t offset, struct place *place);

/* These do what <batchfs/control.h> says of BATCHFS_GET_PLACES and BATCHFS_GET_PATHS, and return
 * how much of the structure they used. */
int extent_map_find(struct stream *stream, const struct request_ctx *ctx,
                    struct batchfs_places *places);
int extent_map_name_files(const struct plan *plan, const struct request_ctx *ctx,
                          struct batchfs_paths *paths);
