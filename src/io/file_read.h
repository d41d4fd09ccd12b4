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
size_t read_mmap(struct fd_cache *files, struct file_read *transfers, size_t count, bool *waited);

/* Reads a group all at once, with neighbours merged. It reorders `transfers`. */
void read_uring(struct file_read *transfers, size_t count, enum io_engine engine);

void read_pread(struct file_read *transfer);
