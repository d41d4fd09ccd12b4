#pragma once

#include "cache/expansions.h"
#include "index/index.h"
#include "source/reader.h"

/* A reader for every object of `index`, packed or not, over one for its files. It takes `files`,
 * even when it fails. */
int unpacking_reader_create(const struct index *index, struct reader *files,
                            struct expansions *expansions, enum io_engine engine,
                            struct reader **reader);
