/* Collects pieces of files, so that the reader gets them together, and holds them to their
 * checksums where the dataset asks for that. */
#pragma once

#include "dataset/dataset.h"

/* A part of a file up to this size is worth reading all of it, to check it. */
#define LARGEST_CHECKED_IN_PART (256 * KIB)

struct gather {
    struct dataset *dataset;
    struct error *error;
    bool prefetches; /* set it to have pieces fetched by the reader's `prefetch` */
    size_t count;
    struct read_range ranges[1024];
    size_t whole_count;
    struct {
        const struct index_node *file;
        const char *data;
    } wholes[1024]; /* to be checked once they are read */
};

void gather_start(struct gather *gather, struct dataset *dataset, struct error *error);

/* The piece must lie inside the file and be under 4 GiB. `destination` is filled by the next flush
 * at the latest. Pieces with no destination are only fetched ahead, and must come last. */
int gather_add(struct gather *gather, const struct index_node *file, uint64_t offset, size_t size,
               char *destination);

/* What a caller is going to read of a file: a cache fetches and keeps it as one. */
struct intent {
    uint64_t start;
    uint64_t end;
    uint32_t ahead; /* for a sequential reader: how much after the piece to start on */
};

/* The same for a piece of `intent`. gather_add intends the whole file. */
int gather_add_part(struct gather *gather, const struct index_node *file, struct intent intent,
                    uint64_t offset, size_t size, char *destination);

int gather_flush(struct gather *gather);
