/* Every regular file's path in byte order, as a manifest that can be read at any offset. */
#pragma once

#include "index/index.h"

struct listing;

/* With '\n' as the terminator, names that a line cannot carry are left out. `index` must outlive
 * the listing. Any number of threads may then use it. */
int listing_create(const struct index *index, char terminator, struct listing **listing);
void listing_free(struct listing *listing);

uint64_t listing_size(const struct listing *listing);
size_t listing_read(const struct listing *listing, char *data, size_t size, uint64_t offset);
