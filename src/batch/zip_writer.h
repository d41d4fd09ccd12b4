/* Writes a plan as a zip of stored members, a chunk at a time. Each header has its member's CRC, so
 * that programs which read zips as streams can read it. */
#pragma once

#include "batch/plan_read.h"

/* Set the first field, and zero the rest. */
struct zip_writer {
    struct plan_readahead *readahead;
    uint64_t body_offset;
    size_t next_member;
    size_t next_listed;
    uint64_t directory_size;
    struct buffer crcs; /* a uint32_t for each member so far */
};

/* The size of all that comes before a member's data. */
size_t zip_frame_size(size_t name_size, uint64_t size);

/* `chunk` must be empty. */
int zip_writer_next(struct zip_writer *writer, const struct plan *plan, struct buffer *chunk,
                    bool *ended, struct error *error);
void zip_writer_release(struct zip_writer *writer);
