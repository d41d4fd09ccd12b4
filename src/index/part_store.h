/* The parts that this machine has fetched, in an LMDB database that its processes share. It is only
 * a cache: a failure is a miss, and the file may be deleted at any time. Any thread may call these.
 */
#pragma once

#include "index/parts.h"

/* Sets the result of each fetch that it finds to 0, and leaves the others' alone. */
void part_store_get(const char *path, struct part_fetch *fetches, size_t count);

struct stored_part {
    struct wide_hash hash;
    struct slice stored; /* as it was published */
};

/* A database that has outgrown `capacity` is emptied first. */
void part_store_put(const char *path, uint64_t capacity, const struct stored_part *parts,
                    size_t count);
