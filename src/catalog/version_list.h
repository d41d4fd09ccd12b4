/* The file `versions` beside a published index. It lets a reader that cannot list find the
 * versions:
 *
 *   batchfs versions 1
 *   NUMBER SIZE DIGEST      for each, oldest first; the digest is its trailer's, in hexadecimal */
#pragma once

#include <inttypes.h>

#include "base/buffer.h"

#define VERSION_LIST_NAME "versions"
#define VERSION_LIST_LIMIT ((size_t)256 << 20)
#define VERSION_MISSING "missing, though the list of versions has it"
#define INDEX_FILE_NAME "%" PRIu32 ".index"

struct version_list_entry {
    uint32_t number;
    uint64_t size;
    uint64_t digest;
};

/* Appends a struct version_list_entry for each. Fails with -ENOENT for text that is no version
 * list, -ENOTSUP for a newer format, and -EBADMSG for a damaged one. */
int version_list_parse(struct slice text, struct buffer *entries);

int version_list_format(const struct buffer *entries, struct buffer *text);

/* Describes the index file at `path`, which is taken as openat does. */
int version_list_describe(int directory_fd, const char *path, uint32_t number,
                          struct version_list_entry *entry);

static inline size_t version_list_count(const struct buffer *entries)
{
    return entries->size / sizeof(struct version_list_entry);
}

static inline struct version_list_entry *version_list_at(const struct buffer *entries,
                                                         size_t position)
{
    return (struct version_list_entry *)entries->data + position;
}
