/* The file `versions` beside a published index. It lets a reader that cannot list find the
 * versions:
 *
 *   batchfs versions 1
 *   NUMBER SIZE DIGEST      for each, oldest first; the digest is its trailer's, in hexadecimal */
#pragma once

#include "base/buffer.h"

#define CATALOGUE_NAME "versions"

struct catalogue_entry {
    uint32_t number;
    uint64_t size;
    uint64_t digest;
};

/* Appends a struct catalogue_entry for each. Fails with -ENOENT for text that is no catalogue,
 * -ENOTSUP for a newer format, and -EBADMSG for a damaged one. */
int catalogue_parse(struct text text, struct buffer *entries);

int catalogue_format(const struct buffer *entries, struct buffer *text);

/* Describes the index file at `path`. */
int catalogue_describe(const char *path, uint32_t number, struct catalogue_entry *entry);

static inline size_t catalogue_count(const struct buffer *entries)
{
    return entries->size / sizeof(struct catalogue_entry);
}

static inline struct catalogue_entry *catalogue_at(const struct buffer *entries, size_t position)
{
    return (struct catalogue_entry *)entries->data + position;
}
