/* Direct reads that are made together. A large haul is shared with a few threads, which last only
 * as long as it does. */
#pragma once

#include <stddef.h>

#include "client/open_files.h"

enum haul_outcome {
    HAUL_UNREAD, /* or it would have waited for the disk */
    HAUL_READ,
    HAUL_FAILED, /* or it is a whole payload, and fails its checksum */
};

/* A part of a place. */
struct haul_piece {
    const struct batchfs_place *place;
    struct holding *holding;
    const char *mapped; /* its bytes, if it is to be copied from a mapping */
    char *data;
    uint32_t skip;
    uint32_t size;
    enum haul_outcome outcome;
};

struct haul {
    size_t count;
    struct haul_piece pieces[256];
};

enum haul_pace {
    HAUL_HOPEFUL, /* from mappings until that meets the disk, and then as HAUL_WARY */
    HAUL_WARY,    /* what is not in memory is left unread */
    HAUL_PATIENT,
};

/* Reads the unread pieces on at most `threads` threads. Returns whether none is left unread. */
bool haul_read(struct haul *haul, unsigned threads, enum haul_pace pace);

/* Puts a place in the disk's queue. */
void haul_advise(const struct batchfs_place *place, const struct holding *holding);
