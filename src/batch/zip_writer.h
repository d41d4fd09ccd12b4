/* Writes a plan as a zip of stored members, a chunk at a time. Each header has its member's CRC, so
 * that programs which read zips as streams can read it. */
#pragma once

#include "batch/plan.h"

/* Starts zeroed. */
struct zip_writer {
    uint64_t body_offset;
    size_t next_member;
    size_t next_listed;
    uint64_t directory_size;
    struct buffer crcs; /* a uint32_t for each member so far */
    _Atomic uint64_t fetched_until;
};

/* The size of all that comes before a member's data. */
size_t zip_frame_size(size_t name_size, uint64_t size);

/* `chunk` must be empty. */
int zip_writer_next(struct zip_writer *writer, const struct plan *plan, struct buffer *chunk,
                    bool *ended, struct error *error);
void zip_writer_release(struct zip_writer *writer);
