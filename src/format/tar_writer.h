/* Tar headers, for streams and for `pack`: ustar, after a pax header if a value does not fit. */
#pragma once

#include <sys/stat.h>

#include "base/path.h"
#include "format/tar_format.h"

enum {
    TAR_NAME_LIMIT = 2 * PATH_LIMIT + 16,
    TAR_HEADER_CAPACITY = TAR_NAME_LIMIT + PATH_LIMIT + 4 * TAR_BLOCK,
    TAR_END_SIZE = 2 * TAR_BLOCK,
};

struct tar_member {
    struct slice name;
    uint64_t size;
    int64_t mtime;
    mode_t mode; /* of a file, directory, symbolic link or FIFO */
    uint32_t uid;
    uint32_t gid;
    struct slice link;
};

/* The size of all that comes before the member's data. */
size_t tar_header_size(const struct tar_member *member);

/* Writes exactly tar_header_size bytes. */
void tar_header_write(const struct tar_member *member, char *blocks);
