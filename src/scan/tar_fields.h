/* The encodings inside tar headers. */
#pragma once

#include <time.h>

#include "base/buffer.h"
#include "format/tar_format.h"

/* Octal, or GNU's base 256. */
bool tar_parse_number(const char *field, size_t size, int64_t *value);
#define TAR_NUMBER(field, value) tar_parse_number(field, sizeof(field), value)

/* A field up to its first NUL. */
#define TAR_TEXT(field) ((struct slice){field, strnlen(field, sizeof(field))})

bool tar_checksum_is_right(const struct tar_header *header);
bool tar_block_is_zero(const void *block);

/* What pax records and GNU long-name members say about the member after them. */
struct tar_overrides {
    struct buffer path;
    struct buffer link;
    struct buffer sparse_path;
    struct buffer extents; /* struct index_extent */
    struct tar_override {
        bool given;
        int64_t value;
    } size, uid, gid, mtime, real_size, sparse_major;
    long mtime_nanoseconds;
};

/* Empties the overrides and keeps their memory. */
void tar_overrides_reset(struct tar_overrides *overrides);
void tar_overrides_release(struct tar_overrides *overrides);

/* Replaces `target` with `value` up to its first NUL. */
int tar_set_text(struct buffer *target, struct slice value);

/* These fail with -EBADMSG, or with -E2BIG past a million extents. */
int tar_apply_pax(struct tar_overrides *overrides, struct slice records);
int tar_add_extent(struct tar_overrides *overrides, int64_t offset, int64_t size);
