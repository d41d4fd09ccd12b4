/* Tar headers, for streams and packed shards: ustar, after a pax header where a value does not fit.
 */
#pragma once

#include <sys/stat.h>

#include "base/path.h"
#include "format/tar_format.h"

enum {
    TAR_FRAME_NAME_LIMIT = 2 * PATH_LIMIT + 16,
    TAR_FRAME_CAPACITY = TAR_FRAME_NAME_LIMIT + PATH_LIMIT + 4 * TAR_BLOCK,
    TAR_FRAME_END_SIZE = 2 * TAR_BLOCK,
};

struct tar_member {
    struct text name;
    uint64_t size;
    int64_t mtime;
    mode_t mode; /* of a file, directory, symbolic link or FIFO */
    uint32_t uid;
    uint32_t gid;
    struct text link;
};

/* The size of all that comes before the member's data. */
size_t tar_frame_size(const struct tar_member *member);

/* Writes exactly tar_frame_size bytes. */
void tar_frame_write(const struct tar_member *member, char *frame);
