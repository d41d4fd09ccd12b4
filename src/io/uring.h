/* io_uring, one ring for each thread that needs one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

enum {
    URING_DEPTH = 256
};

struct uring_read {
    int fd;
    uint64_t offset;
    uint64_t size;
    const struct iovec *vectors;
    unsigned vector_count; /* 0: only start bringing the range into the page cache */
    bool whole;            /* set when every byte arrived */
};

/* Puts up to URING_DEPTH reads in flight and waits for them. Returns false when there is no ring.
 */
bool uring_run(struct uring_read *reads, size_t count);

/* Whether io_uring is allowed here. The first refusal in the process is logged. */
bool uring_is_available(void);
