/* A local file as an input. It reads just what is asked while the reader skips far, as between the
 * headers of large members, and fills a buffer while it does not. */
#pragma once

#include "base/input.h"
#include "io/sequential.h"

struct file_input {
    struct input base;
    int fd;
    uint64_t last_end;
    struct sequential_run run;
    uint64_t fetched_until;
    uint64_t buffer_offset;
    size_t buffer_size;
    char buffer[64 * 1024];
};

void file_input_start(struct file_input *input, int fd, uint64_t size);
