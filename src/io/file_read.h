/* The ways that bytes leave a local file. */
#pragma once

#include "io/fd_cache.h"

enum {
    /* The most that is in flight for one thread. */
    FILE_READ_GROUP_LIMIT = 256
};

struct file_read {
    struct open_file *file;
    uint64_t offset;
    char *destination; /* NULL: only bring the range into the page cache */
    uint32_t size;
    int result; /* -ENODATA when the file ends early */
};

/* Copies in order for as long as the data is in memory. Returns how many it finished: fewer than
 * `count`, or `*waited`, means that it met the disk. */
size_t read_mmap(struct file_read *reads, size_t count, bool *waited);

/* Reads a group all at once, with neighbours merged. It reorders `reads`. */
void read_uring(struct file_read *reads, size_t count, bool may_use_ring);
