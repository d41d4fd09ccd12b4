/* Direct reads that are made together. Large ones are shared with a few threads, which last only
 * as long as the call. */
#pragma once

#include <batchfs/control.h>

#include "io/fd_cache.h"

enum direct_io_outcome {
    DIRECT_IO_UNREAD, /* or it would have waited for the disk */
    DIRECT_IO_READ,
    DIRECT_IO_FAILED, /* or it is a whole payload, and fails its checksum */
};

/* A part of a place. */
struct direct_io_piece {
    const struct batchfs_place *place;
    struct open_file *file;
    const char *mapped; /* its bytes, if it is to be copied from a mapping */
    char *data;
    uint32_t skip;
    uint32_t size;
    enum direct_io_outcome outcome;
};

struct direct_io {
    size_t count;
    struct direct_io_piece pieces[256];
};

enum direct_io_mode {
    READ_MMAP,   /* from mappings until that meets the disk, and then as READ_NOWAIT */
    READ_NOWAIT, /* what is not in memory is left unread */
    READ_BLOCKING,
};

/* Reads the unread pieces on at most `threads` threads. Returns whether none is left unread. */
bool direct_io_read(struct direct_io *direct_io, unsigned threads, enum direct_io_mode mode);

/* Puts a place in the disk's queue. */
void direct_io_advise(const struct batchfs_place *place, const struct open_file *file);
