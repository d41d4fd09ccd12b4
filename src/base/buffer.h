/* A growable array of bytes. A zeroed struct is an empty buffer. */
#pragma once

#include "base/cleanup.h"
#include "base/slice.h"

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
};

/* Adds `size` uninitialised bytes and returns them, or NULL when memory runs out. Earlier pointers
 * into the buffer become invalid. */
void *buffer_extend(struct buffer *buffer, size_t size);

int buffer_append(struct buffer *buffer, const void *data, size_t size);

/* Leaves the terminator out. */
static inline int buffer_append_string(struct buffer *buffer, const char *string)
{
    return buffer_append(buffer, string, strlen(string));
}

/* Converts from iconv's `encoding`. Fails with -EILSEQ, keeping what came before the bad bytes. */
int buffer_append_as_utf8(struct buffer *buffer, struct slice text, const char *encoding);

/* Takes a byte order mark off `text`. If it means UTF-16, `text` then lies in `decoded`, as UTF-8.
 */
int buffer_decode_marked(struct slice *text, struct buffer *decoded);

/* Cuts the buffer, or extends it with zeroes. */
int buffer_resize(struct buffer *buffer, size_t size);

/* Frees the bytes and leaves an empty buffer. */
void buffer_release(struct buffer *buffer);
DEFINE_RELEASE(struct buffer, buffer_release)

static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return (struct slice){buffer->data ? buffer->data : "", buffer->size};
}
