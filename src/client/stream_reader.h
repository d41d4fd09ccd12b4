/* Reads one stream: directly where its bytes have a place, and from the mount otherwise. */
#pragma once

#include "client/client.h"
#include "client/direct_io.h"
#include "client/extent_list.h"

struct stream_reader {
    struct batchfs *client;
    int control;
    bool is_direct;
    bool is_interruptible; /* a handled signal cuts a read short, as it does read(2) */
    struct extent_list extents;
    size_t next_place;      /* no earlier one reaches the position of the last read */
    uint64_t advised_until; /* the disk has been asked for the places before this */
    struct direct_io direct_io;

    /* What was read from the mount ahead of a small read. */
    char *ahead;
    uint64_t ahead_start;
    uint64_t ahead_end;
};

/* Starts a zeroed reader on the stream that `sent` answers for, and chooses how to read it. */
void stream_reader_start(struct stream_reader *reader, struct batchfs *client, int control,
                         const struct batchfs_send *sent);

/* Asks the disk for the stream's first places, if it is cold. */
void stream_reader_prefetch(struct stream_reader *reader);

/* Returns the count, which is short only at the stream's end. Offsets never go back. */
ssize_t stream_reader_read(struct stream_reader *reader, char *data, size_t size, uint64_t offset);

void stream_reader_end(struct stream_reader *reader);
