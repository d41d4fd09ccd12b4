/* Gets the disk tier's file for this process alone. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "cache/format.h"

struct disk_options {
    const char *directory;
    bool is_default;  /* so a file that is taken is no failure while there are others */
    int64_t capacity; /* negative: half of the free space */
    uint64_t owner;
    bool ignores_records; /* those that earlier processes wrote */
};

struct disk_file {
    char *path;
    uint64_t length; /* that it may reach */
    uint32_t segment_size;
    int fd;
};

/* Fails with -EBUSY when another process has it, and -ENOTSUP when its format is newer. `file` must
 * be closed even then. */
int disk_file_open(const struct disk_options *options, struct disk_file *file, struct error *error);
void disk_file_close(struct disk_file *file);

/* Lets the next process know that it is worth waiting. */
void disk_file_mark_closing(const struct disk_file *file, uint64_t owner);
