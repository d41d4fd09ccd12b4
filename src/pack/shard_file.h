/* One shard as it is written. It gets its name only when it is whole. */
#pragma once

#include "backend/s3.h"
#include "pack/destination.h"
#include "pack/layout.h"

struct shard_name {
    char text[64];
};

struct shard_name shard_name(const struct layout *layout, uint64_t shard);

struct shard_file {
    const struct destination *destination;
    struct shard_name name;
    uint64_t size;
    int fd;
    struct s3_upload *upload;
};

/* In a directory, several threads may each open a shard and write parts of it. In a bucket, one
 * writes it all, in order. Close it even after a failure. */
int shard_file_open(const struct destination *destination, const struct layout *layout,
                    uint64_t shard, struct shard_file *file, struct error *error);
void shard_file_close(struct shard_file *file);

static inline void cleanup_shard_file_close(struct shard_file *file)
{
    shard_file_close(file);
}

int shard_file_write(struct shard_file *file, struct slice data, uint64_t offset,
                     struct error *error);

/* What was never written, such as the end marker, is zeroes. */
int shard_file_finish(struct shard_file *file, struct error *error);
