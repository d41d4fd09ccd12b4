/* The encodings inside a zip's central headers. */
#pragma once

#include <sys/stat.h>
#include <time.h>

#include "base/buffer.h"
#include "format/zip_format.h"

struct zip_header {
    struct zip_central fixed;
    struct slice name;
    struct slice extra;
};

struct zip_extent {
    uint64_t size;
    uint64_t compressed_size;
    uint64_t local_offset;
};

/* Fails with -EBADMSG when a zip64 field is wanted and missing. */
int zip_extent(const struct zip_header *header, struct zip_extent *extent);

/* Replaces `name` with the member's name as unzip would write it. */
int zip_name(const struct zip_header *header, struct buffer *name);

mode_t zip_mode(const struct zip_header *header, struct slice name);

/* A DOS time has no zone. It is taken as UTC, so that it is the same on every machine. */
time_t zip_mtime(const struct zip_header *header);
