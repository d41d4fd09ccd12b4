#pragma once

#include "backend/reader.h"
#include "decompress/decompressed_cache.h"
#include "index/index.h"

/* A reader for every object of `index`, packed or not, over one for its files. It takes `files`,
 * even when it fails. With no `expansions`, nothing is kept. */
int unpacking_reader_create(const struct index *index, struct object_catalog catalog,
                            struct reader *files, struct expansions *expansions,
                            struct reader **reader);
