/* The directory that a pack writes. From the first step to the last it holds a marker, which keeps
 * it from being mounted and says what is being packed. */
#pragma once

#include "base/error.h"
#include "dataset/collection.h"

#define SHARD_PREFIX "shard-"
#define SHARD_SUFFIX ".tar"

struct destination {
    char *path;
    char *scratch; /* a directory for temporary files, which whoever needs it makes */
    int fd;
    int lock_fd;
    bool is_finished;
};

/* Makes or claims the directory. It must be new, empty, or a pack's, and outside the sources. */
int destination_open(const char *path, const struct collection *sources,
                     struct destination **destination, struct error *error);

/* Removes the scratch directory too. */
void destination_close(struct destination *destination);
DEFINE_CLEANUP(struct destination, destination_close)

/* `recipe` says what is packed and how. `state` adds what must also be the same for earlier shards
 * to be kept; otherwise they are deleted. A finished pack of another recipe fails with -EEXIST. */
int destination_begin(struct destination *destination, const char *recipe, uint64_t state,
                      struct error *error);

int destination_finish(struct destination *destination, const char *recipe, struct error *error);
