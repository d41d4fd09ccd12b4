#pragma once

#include "backend/reader.h"
#include "decompress/decompressed_cache.h"
#include "index/index.h"

/* A reader for every object of `index`, compressed or not, over one for its files. It takes
 * `files`, even when it fails. With no `cache`, nothing is kept. */
int decompress_reader_create(const struct index *index, struct object_catalog catalog,
                             struct reader *files, struct decompressed_cache *cache,
                             struct reader **reader);
