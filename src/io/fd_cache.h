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

struct open_files;

int open_files_create(struct object_catalog catalog, struct open_files **files);
void open_files_free(struct open_files *files);

/* Closes the idle files, and keeps few open from now on. */
void open_files_shrink(struct open_files *files);

/* Has each file that a copy may have replaced opened afresh by its next user. */
void open_files_drop_portable(struct open_files *files);

/* When every descriptor is in use, this waits, or fails with -EAGAIN. A caller that already holds
 * files must not wait, or two callers could wait on each other. */
int open_files_acquire(struct open_files *files, uint32_t number, bool may_wait,
                       struct open_file **file);

/* A file released as `stale` is opened afresh by its next user. */
void open_files_release(struct open_files *files, struct open_file *file, bool stale);

/* As mapping_use. */
const char *open_files_mapping(struct open_files *files, struct open_file *file);
