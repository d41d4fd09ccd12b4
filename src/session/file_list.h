/* Every regular file's path, or every symbolic link's, in byte order, as a manifest that can be
 * read at any offset. */
#pragma once

#include "access/perm.h"

struct file_list;

enum file_list_kind {
    LISTING_FILES, /* in lines, so without the names that a line cannot carry */
    LISTING_FILES0,
    LISTING_LINKS0,
    LISTING_KIND_COUNT,
};

/* It has what `cred` can find and read. `dataset` must outlive the listing. Any number of threads
 * may then use it. */
int file_list_create(const struct dataset *dataset, enum file_list_kind kind,
                     const struct cred *cred, struct file_list **listing);
void file_list_free(struct file_list *listing);

uint64_t file_list_size(const struct file_list *listing);
size_t file_list_read(const struct file_list *listing, char *data, size_t size, uint64_t offset);
