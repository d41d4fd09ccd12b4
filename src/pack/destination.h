/* The directory, or the prefix in a store, that a pack writes. From the first step to the last it
 * holds a marker, which keeps it from being mounted and says what is being packed. */
#pragma once

#include "catalog/lease.h"
#include "pack/layout.h"

struct destination;

/* What differs between a directory and a bucket. */
struct destination_operations {
    /* Appends the content of a small file in the reserved directory, or fails with -ENOENT. */
    int (*read)(struct destination *destination, const char *name, struct buffer *content,
                struct error *error);
    /* Replaces such a file in one step, or with no `content` deletes it. */
    int (*write)(struct destination *destination, const char *name, const char *content,
                 struct error *error);
    /* Deletes half-written shards and those from number `first` on, and raises `end` past the rest.
     */
    int (*trim_shards)(struct destination *destination, uint64_t first, uint64_t *end,
                       struct error *error);
    /* Deletes any index and unfinished work, and with `marker` the shards too, and then leaves that
     * in the marker. */
    int (*clear)(struct destination *destination, const char *marker, struct error *error);
    int (*finish)(struct destination *destination, const char *recipe, struct error *error);
    bool (*has_shard)(const struct destination *destination, const char *name, uint64_t size);
    /* In a directory, several threads may each open a shard and write parts of it. In a bucket, one
     * writes it all, in order. Free the upload even after a failure. If finishing it fails with
     * -EEXIST, something else had the name and has been deleted, so it can be written again. */
    int (*open_shard)(const struct destination *destination, const char *name,
                      const struct shard *shard, struct upload **upload, struct error *error);
};

struct destination {
    const struct destination_operations *operations;
    char *path;
    char *scratch; /* a directory for temporary files, which whoever needs it makes */
    bool owns_scratch;
    bool is_finished;
    bool appends; /* so it must be a finished pack, and is neither made nor marked */

    int fd;
    int lock_fd; /* of the reserved directory */
    int file_lock_fd;

    struct source_set *bucket; /* NULL for a directory */
    struct lease *lease;
    struct buffer shard_sizes; /* uint64_t, by number, of those that are in the bucket */
};

/* These two do destination_open's work for their kinds. */
int directory_claim(const char *path, const struct source_set *sources,
                    struct destination *destination, struct error *error);
int bucket_claim(const char *url, const struct source_set *sources, struct destination *destination,
                 struct error *error);

/* Makes or claims the directory. It must be new, empty, or a pack's, and outside the sources. */
int destination_open(const char *path, const struct source_set *sources, bool appends,
                     struct destination **destination, struct error *error);

/* Removes the scratch directory too. */
void destination_close(struct destination *destination);
DEFINE_CLEANUP(struct destination, destination_close)

/* Whether the file is there, with exactly this content. */
bool destination_holds(struct destination *destination, const char *name, const char *content);

/* `recipe` says what is packed and how. `state` adds what must also be the same for earlier shards
 * to be kept; otherwise they are deleted. A finished pack of another recipe fails with -EEXIST. */
int destination_begin(struct destination *destination, const char *recipe, uint64_t state,
                      struct error *error);
