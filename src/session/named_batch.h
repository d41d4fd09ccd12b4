/* Named batches. Each user has a flat set of files: a manifest NAME, and once that is published, an
 * archive NAME.tar. A file has a number that no other ever gets; publishing again makes a new
 * archive, and the old one lives on for whoever has it open. Any thread may call these. */
#pragma once

#include <time.h>

#include "batch/stream.h"

#define SHELF_ARCHIVE_SUFFIX ".tar"

struct shelf;
struct shelf_handle;

struct shelf_status {
    bool is_archive;
    bool has_name;
    uid_t uid;
    uint64_t size;
    struct timespec mtime;
};

/* A listing is a run of these, each followed by its terminated name and padded to 8 bytes. */
struct shelf_item {
    uint64_t number;
    uint64_t record_size;
    char name[];
};

int shelf_create(struct shelf **shelf);

/* Every handle must be closed first. */
void shelf_free(struct shelf *shelf);

int shelf_find(struct shelf *shelf, uid_t uid, const char *name, uint64_t *number);
int shelf_list(struct shelf *shelf, uid_t uid, struct buffer *items);
int shelf_status(struct shelf *shelf, uint64_t number, struct shelf_status *status);

/* Gives a reference to the plan of NAME.tar, and that archive's number. */
int shelf_find_plan(struct shelf *shelf, uid_t uid, const char *name, struct plan **plan,
                    uint64_t *number);

/* Makes an empty manifest, or finds the one that is there. An archive's name gives -EINVAL. */
int shelf_add(struct shelf *shelf, const struct asker *asker, const char *name, uint64_t *number);

/* These act on a manifest together with its archive. An archive alone gives -EPERM. */
int shelf_remove(struct shelf *shelf, uid_t uid, const char *name);
int shelf_rename(struct shelf *shelf, uid_t uid, const char *name, const char *new_name,
                 bool may_replace);

/* `flags` are those of open(2). */
int shelf_open(struct shelf *shelf, const struct asker *asker, uint64_t number, int flags,
               struct shelf_handle **handle);
void shelf_close(struct shelf_handle *handle);

ssize_t shelf_read(struct shelf_handle *handle, char *data, size_t size, uint64_t offset,
                   const struct asker *asker);
int shelf_write(struct shelf_handle *handle, struct text data, uint64_t offset);
int shelf_resize(struct shelf_handle *handle, uint64_t size);

/* Plans what was written and puts it in the archive's place; a bad manifest leaves no archive.
 * Shells close a copy of the descriptor before they write, so an empty manifest counts only when
 * this `is_last` for the handle. */
int shelf_publish(struct shelf_handle *handle, struct dataset *dataset, bool is_last,
                  const struct asker *asker);
