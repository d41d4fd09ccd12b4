/* What `pack --append` does besides packing. The pack mounts as it was until the new version is
 * published. Meanwhile a marker says which shards are the append's, and what they hold. */
#pragma once

#include "catalog/editor.h"
#include "pack/destination.h"

/* Counts the files of `dataset` that are to be added, and returns 1 if there is anything to add.
 * Names that the pack has fail it with -EEXIST, unless its latest append had this very recipe
 * and these very bytes. */
int append_check(struct destination *destination, const struct editor *pack,
                 struct dataset *dataset, const char *recipe, struct pack_summary *summary,
                 struct error *error);

/* Gives the number of the first new shard. Those of an unfinished append are kept if it had the
 * same `recipe` and `state`, and otherwise deleted. */
int append_begin(struct destination *destination, const struct editor *pack, const char *recipe,
                 uint64_t state, uint64_t *first_shard, struct error *error);

/* Deletes the shards and the marker of an unfinished append. `pack` is the newest version. */
int append_abandon(struct destination *destination, const struct index *pack, struct error *error);
