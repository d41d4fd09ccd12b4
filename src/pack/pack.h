/* Packs a tree into plain tar shards with a published index. One tree and one set of options always
 * give the same bytes. A pack that was stopped goes on from its finished shards. */
#pragma once

#include "dataset/source_set.h"

struct pack_options {
    uint64_t shard_size; /* only a shard of a single sample is larger */
    bool shuffles;
    uint64_t seed;
    bool appends; /* to a finished pack, as its next version */
};

/* Of an append, it counts what is added. */
struct pack_summary {
    uint64_t file_count;
    uint64_t file_bytes;
    uint64_t shard_count;
};

int pack_dataset(const char *source, const struct source_set_options *source_options,
                 const char *destination_path, const struct pack_options *options,
                 struct pack_summary *summary, struct error *error);
