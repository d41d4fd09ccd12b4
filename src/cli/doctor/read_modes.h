/* The ways in which one reader takes samples. */
#pragma once

#include "cli/doctor/sample_list.h"

#define COPY_BYTE_LIMIT (256 * MIB)

enum {
    LARGEST_BATCH = 128
};

enum read_mode {
    MODE_BATCHES,
    MODE_FILES,
    MODE_COPYING,   /* from the mount to the local copy, leaving that out of the page cache */
    MODE_FROM_COPY, /* only what was copied, by the same positions */
};

/* What is under test. */
struct workload {
    const char *mountpoint;
    struct sample_list names;
    size_t batch_size;
    const char *copy_directory;
};

struct trial_reader {
    const struct workload *workload;
    enum read_mode mode;
    int fd; /* the control file, or the directory of the files */
    int64_t deadline_us;
    uint64_t bytes;
    struct buffer manifest;
    struct buffer chunk;
};

/* Set `workload` and `mode` first. It lasts as long as its process. */
int reader_start(struct trial_reader *reader, struct error *error);

/* Reads one batch, or else one file, and returns how many samples that was. A very large one is
 * given up at the deadline, and counts in part. */
double reader_read(struct trial_reader *reader, const size_t *positions, size_t count,
                   struct error *error);
