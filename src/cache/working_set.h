/* Where in each object the files lie that a job is going to read, when they are only a part of the
 * dataset. It keeps the cache from guessing that the rest is wanted too. */
#pragma once

#include <stdatomic.h>

#include "base/cleanup.h"
#include "cache/format.h"

struct working_set {
    atomic_uint references;
    uint64_t file_bytes;
    uint64_t dense_bytes; /* of the spans in which whole blocks are worth fetching */
    uint32_t object_count;
    struct object_span {
        struct extent extent; /* from its first file to its last; empty unless it is dense */
        uint64_t used;
    } spans[];
};

/* NULL when memory runs out. Add the files and finish it; it never changes afterwards. */
struct working_set *working_set_create(uint32_t object_count);
void working_set_add(struct working_set *set, uint32_t object, uint64_t offset, uint64_t size);
void working_set_finish(struct working_set *set);

/* Adds one finished set to another, which is then finished too. */
void working_set_join(struct working_set *set, const struct working_set *other);

/* These take NULL. */
struct working_set *working_set_ref(struct working_set *set);
void working_set_unref(struct working_set *set);
DEFINE_CLEANUP(struct working_set, working_set_unref)

/* Whether most of the block is going to be read. NULL stands for the whole dataset. */
static inline bool working_set_covers(const struct working_set *set, uint32_t object,
                                      struct extent block)
{
    return !set || (block.start >= set->spans[object].extent.start &&
                    block.end <= set->spans[object].extent.end);
}
