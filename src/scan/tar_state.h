/* Between tar.c and tar_sparse.c. */
#pragma once

#include "scan/archive.h"
#include "scan/tar_fields.h"

struct tar {
    struct input *input;
    const struct member_visitor *visitor;
    struct error *error;
    uint64_t offset; /* of the next block */
    uint64_t header_offset;
    struct tar_header header;
    struct tar_overrides overrides;
    struct tar_overrides global;
    bool awaits_member;    /* an extension was read, and its member was not */
    uint64_t zero_blocks;  /* since the last header */
    struct buffer name;    /* of the last member */
    struct buffer payload; /* of the last extension */
};

/* Fails with -EBADMSG, and says where the last header was. */
int tar_damaged(const struct tar *tar, const char *what);

/* The same, for a `code` from tar_fields.h. */
int tar_malformed(const struct tar *tar, int code, const char *what);

/* Reads `size` bytes, and moves on to the next whole block. */
int tar_read_blocks(struct tar *tar, void *data, size_t size);

/* Adds the map in and after the current header to the overrides. */
int tar_read_gnu_sparse_map(struct tar *tar);

/* Makes the member sparse. Its extents' bytes lie one after another, up to `data_end`. */
int tar_place_extents(struct tar *tar, uint64_t data_end, struct index_entry *member);
