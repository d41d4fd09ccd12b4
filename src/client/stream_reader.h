/* Reads one stream: directly where its bytes have a place, and from the mount otherwise. */
#pragma once

#include "client/client.h"
#include "client/direct_io.h"
#include "client/extent_list.h"

struct cursor {
    struct batchfs *client;
    int control;
    bool is_direct;
    bool is_cold;          /* the client has lately had to wait for the disk */
    bool is_interruptible; /* a handled signal cuts a read short, as it does read(2) */
    struct survey survey;
    size_t next_place;      /* no earlier one reaches the position of the last read */
    uint64_t advised_until; /* the disk has been asked for the places before this */
    struct haul haul;

    /* What was read from the mount ahead of a small read. */
    char *ahead;
    uint64_t ahead_start;
    uint64_t ahead_end;
};

/* Starts a zeroed cursor on the stream that `sent` answers for, and chooses how to read it. */
void cursor_start_sent(struct cursor *cursor, struct batchfs *client, int control,
                       const struct batchfs_send *sent);

/* Starts the disk on the stream's first places, if it is cold. */
void cursor_warm_up(struct cursor *cursor);

/* Returns the count, which is short only at the stream's end. Offsets never go back. */
ssize_t cursor_read(struct cursor *cursor, char *data, size_t size, uint64_t offset);

void cursor_end(struct cursor *cursor);
