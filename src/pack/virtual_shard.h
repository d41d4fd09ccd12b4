/* A pack's shards, made again from their layout as they are read. So shards in a bucket are indexed
 * with no download. */
#pragma once

#include "dataset/dataset.h"
#include "pack/layout.h"

struct virtual_shard {
    struct input base;
    struct dataset *dataset;
    const struct layout *layout;
    uint64_t first_member;
    uint64_t member; /* the first that the latest read could touch, and where it starts */
    uint64_t member_offset;
};

/* `virtual_shard` needs only its dataset and layout. */
struct input_override virtual_shard_input_override(struct virtual_shard *virtual_shard);
