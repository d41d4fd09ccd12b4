#pragma once

#include "backend/reader.h"
#include "decompress/decompressed_cache.h"
#include "index/index.h"

/* A reader for every object of `index`, packed or not, over one for its files. It takes `files`,
 * even when it fails. With no `decompressed_cache`, nothing is kept. */
int decompress_reader_create(const struct index *index, struct object_catalog catalog,
                             struct reader *files, struct decompressed_cache *decompressed_cache,
                             struct reader **reader);
