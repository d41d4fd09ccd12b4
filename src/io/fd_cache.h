/* The objects that are open. Descriptors and mappings are bounded: the file that has been idle
 * longest makes room. Any thread may call these. */
#pragma once

#include <sys/queue.h>

#include "backend/reader.h"
#include "io/mapping.h"

struct open_file {
    uint32_t number;
    struct object object;
    int fd;

    /* Private to open_files.c. */
    struct mapping mapping;
    unsigned users;
    bool retired;
    LIST_ENTRY(open_file) bucket_link;
    TAILQ_ENTRY(open_file) idle_link;
};

struct fd_cache;

int fd_cache_create(struct object_catalog catalog, struct fd_cache **files);
void fd_cache_free(struct fd_cache *files);

/* Closes the idle files, and keeps few open from now on. */
void fd_cache_shrink(struct fd_cache *files);

/* Has each file that a copy may have replaced opened afresh by its next user. */
void fd_cache_drop_portable(struct fd_cache *files);

/* When every descriptor is in use, this waits, or fails with -EAGAIN. A caller that already holds
 * files must not wait, or two callers could wait on each other. */
int fd_cache_acquire(struct fd_cache *files, uint32_t number, bool may_wait,
                     struct open_file **file);

/* A file released as `stale` is opened afresh by its next user. */
void fd_cache_release(struct fd_cache *files, struct open_file *file, bool stale);

/* As mapping_use. */
const char *fd_cache_mapping(struct fd_cache *files, struct open_file *file);
