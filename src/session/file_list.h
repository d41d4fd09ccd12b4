/* Every regular file's path, or every symbolic link's, in byte order, as a manifest that can be
 * read at any offset. */
#pragma once

#include "access/perm.h"

struct listing;

enum listing_kind {
    LISTING_FILES, /* in lines, so without the names that a line cannot carry */
    LISTING_FILES0,
    LISTING_LINKS0,
    LISTING_KIND_COUNT,
};

/* It has what `rights` can find and read. `dataset` must outlive the listing. Any number of threads
 * may then use it. */
int listing_create(const struct dataset *dataset, enum listing_kind kind,
                   const struct rights *rights, struct listing **listing);
void listing_free(struct listing *listing);

uint64_t listing_size(const struct listing *listing);
size_t listing_read(const struct listing *listing, char *data, size_t size, uint64_t offset);
