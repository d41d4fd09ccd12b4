/* The files that a client keeps open for direct reads, by their stamps. A file that could not be
 * opened, or was not the right one, is kept too, so that it is not tried for every batch. */
#pragma once

#include <batchfs/control.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "io/mapping.h"

struct held_file {
    uint64_t stamp; /* 0 for the cache's file, whose records prove themselves */
    int fd;
    uint64_t size;
    struct mapping mapping;
    bool may_map;
    atomic_bool is_refused;
    atomic_bool always_waits; /* its file system has no RWF_NOWAIT */
    unsigned users;
    LIST_ENTRY(held_file) bucket_link;
    TAILQ_ENTRY(held_file) idle_link;
};

struct open_files;

struct open_files *open_files_create(bool may_map);
void open_files_free(struct open_files *open_files);

/* How many files it can keep open. To open one, it may close an idle one of any client. */
size_t open_files_capacity(const struct open_files *open_files);

/* The stamp under which a place's file is kept. */
static inline uint64_t held_file_stamp(const struct batchfs_place *place)
{
    return place->kind == BATCHFS_PLACE_SOURCE ? place->proof : 0;
}

/* These two pin what they return. NULL: it is not kept; there is no room for it. */
struct held_file *open_files_find(struct open_files *open_files, uint64_t stamp);
struct held_file *open_files_open(struct open_files *open_files, uint64_t stamp, const char *path);

void held_file_unpin(struct held_file *held_file);

/* Whether the file is still what its stamp says. If not, it is refused from now on. */
bool held_file_prove(struct held_file *held_file);

/* Counts a read of `place`, and returns its bytes if the file is mapped, else NULL. */
const char *held_file_map(struct held_file *held_file, const struct batchfs_place *place);
