/* The FUSE callbacks: dispatch_names.c for names and directories, dispatch_files.c for open files.
 */
#pragma once

#include "fuse/interrupt.h"
#include "fuse/node.h"
#include "fuse/refresh.h"

/* An open file that has state. A call holds a reference, because the file can be released while a
 * worker whose caller was killed still uses it. */
struct handle {
    struct call call; /* with no generation */
    bool is_direct;
    atomic_uint references;
    LIST_ENTRY(handle) link;
};

/* The FUSE session's user data. */
struct dispatcher {
    struct filesystem filesystem;
    struct fuse_session *session;
    struct interrupts *interrupts;
    pthread_mutex_t handles_mutex;
    LIST_HEAD(, handle) handles;
};

int dispatcher_create(struct dataset *dataset, const struct mount_options *options,
                      struct dispatcher **dispatcher);

/* No request may be running. Files that are still open are released. */
void dispatcher_free(struct dispatcher *dispatcher);
DEFINE_CLEANUP(struct dispatcher, dispatcher_free)

void dispatch_add_name_callbacks(struct fuse_lowlevel_ops *callbacks);
void dispatch_add_file_callbacks(struct fuse_lowlevel_ops *callbacks);

const struct node_operations *operations_of(uint64_t id);

/* `file` may be NULL. The call holds its generation until call_end. */
struct call call_from(fuse_req_t request, uint64_t id, const struct fuse_file_info *file);

static inline void cleanup_call_end(struct call *call)
{
    generation_unref(call->generation);
}

/* Describes node `id` as the answer to a lookup. */
int describe_entry(const struct call *parent, uint64_t id, struct fuse_entry_param *entry);

/* The kernel counts the times that it is told of a node, and gives them back when it forgets it. */
void node_remember(struct filesystem *filesystem, uint64_t id);
void node_forget(struct filesystem *filesystem, uint64_t id, uint64_t count);

/* Whether the node may be given a name in the kernel under this parent. */
bool node_is_current(const struct call *parent, uint64_t id);

int handle_create(struct dispatcher *dispatcher, const struct call *call, struct handle **handle);
void handle_unref(struct dispatcher *dispatcher, struct handle *handle);

static inline struct handle *handle_of(const struct fuse_file_info *file)
{
    return file ? (struct handle *)(uintptr_t)file->fh : NULL;
}

static inline double timeout_for(uint64_t id)
{
    const double year = 365.0 * 24 * 60 * 60;
    return operations_of(id)->is_constant ? year : 0;
}
