/* Every regular file's path, or every symbolic link's, in byte order, as a manifest that can be
 * read at any offset. */
#pragma once

#include "access/perm.h"

struct file_list;

enum file_list_kind {
    FILE_LIST_LINES, /* in lines, so without the names that a line cannot carry */
    FILE_LIST_NUL,
    FILE_LIST_LINKS,
    FILE_LIST_KIND_COUNT,
};

/* It has what `cred` can find and read. `dataset` must outlive the list. Any number of threads
 * may then use it. */
/* All of the nodes must be loaded. */
int file_list_create(const struct dataset *dataset, enum file_list_kind kind,
                     const struct cred *cred, struct file_list **list);
void file_list_free(struct file_list *list);

uint64_t file_list_size(const struct file_list *list);
size_t file_list_read(const struct file_list *list, char *data, size_t size, uint64_t offset);
