/* One object, or what it expands to, read piece by piece. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct input {
    /* Returns the count read, short only at the end. Only a file can be read backwards. */
    ssize_t (*read_at)(struct input *input, void *data, size_t size, uint64_t offset,
                       struct error *error);
    /* Known at the latest once a read has come back short. */
    uint64_t size;
};

/* A local file. It reads just what is asked while the reader skips far, as between the headers of
 * large members, and a window at a time while it does not. */
struct file_input {
    struct input base;
    int fd;
    uint64_t last_end;
    uint64_t run_start; /* where the reader last made a long skip */
    uint64_t fetched_until;
    uint64_t window_offset;
    size_t window_size;
    char window[64 * 1024];
};

void file_input_start(struct file_input *input, int fd, uint64_t size);
