/* Direct reads that are made together, by the engine of io/file_read.h. Large ones are shared with
 * a few threads, which last only as long as the call. */
#pragma once

#include <batchfs/control.h>

#include "io/fd_cache.h"
#include "io/file_read.h"

enum direct_io_outcome {
    DIRECT_IO_UNREAD,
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
    struct direct_io_piece pieces[FILE_READ_GROUP_LIMIT];
    char *scratch; /* for the calling thread; its owner frees it */
};

uint32_t direct_io_largest_piece(const struct batchfs_place *place);

/* What is read of its file for the piece. */
struct file_read direct_io_stored(const struct direct_io_piece *piece);

/* Reads pieces on at most `threads` threads, until the engine is cold. */
void direct_io_read_resident(struct direct_io *direct_io, struct read_engine *engine,
                             unsigned threads, bool may_map);

void direct_io_read_blocking(struct direct_io *direct_io, struct direct_io_piece *piece);
