/* Turns entries, given in any order, into an index file, in a fixed amount of memory. */
#pragma once

#include <sys/stat.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/path.h"
#include "index/format.h"

enum {
    INDEX_DIRECTORY_SIZE = 4096,
    INDEX_ENTRY_LIMIT = 2000000000,
};

struct index_entry {
    struct text path;
    mode_t mode; /* 0: a hard link to `link`, as that path stood at this point */
    uint32_t uid;
    uint32_t gid;
    struct timespec mtime;
    uint64_t size;
    uint32_t object; /* where the entry came from, or INDEX_NONE */
    uint64_t offset; /* of a file's bytes in the object; a device's number */
    struct text link;
    enum index_layout layout;
    const struct index_extent *extents;
    size_t extent_count;
};

struct builder;

/* Scratch files go in `directory`, which must outlive the builder. */
int builder_create(const char *directory, struct builder **builder, struct error *error);
void builder_free(struct builder *builder);
DEFINE_CLEANUP(struct builder, builder_free)

int builder_add_object(struct builder *builder, struct text path, uint64_t size, uint64_t stamp,
                       uint32_t *number, struct error *error);

/* Of two entries with one path the later wins, if they came from one object or are directories;
 * otherwise builder_finish fails with -EEXIST. Missing directories are implied. */
int builder_add(struct builder *builder, const struct index_entry *entry, struct error *error);

int builder_finish(struct builder *builder, const char *path, struct error *error);
