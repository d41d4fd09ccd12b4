/* The mount is read-write to the kernel, or it would refuse to open `ctl`. So every change to the
 * data has to be refused here. */
#include <limits.h>
#include <stdio.h>

#include "base/number.h"
#include "base/thread.h"
#include "fuse/dispatch.h"

enum {
    DOT_ENTRIES = 2,
    /* The kernel fails a whole listing that holds a longer name. Manifests still reach them. */
    LONGEST_LISTED_NAME = 1024,
    STATFS_BLOCK = 4096,
};

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    AUTO(call_end) struct call call = call_from(request, parent, NULL);
    struct fuse_entry_param entry = {.entry_timeout = timeout_for(parent)};
    uint64_t id = 0;
    int result = operations_of(parent)->lookup(&call, name, &id);
    if (result == 0)
        result = describe_entry(&call, id, &entry);
    if (result == 0) {
        node_remember(call.filesystem, id);
        if (fuse_reply_entry(request, &entry) < 0)
            node_forget(call.filesystem, id, 1);
    } else if (result == -ENOENT && entry.ino == 0 && entry.entry_timeout > 0) {
        /* An entry with no node lets the kernel remember that the name is missing. */
        fuse_reply_entry(request, &entry);
    } else {
        fuse_reply_err(request, -result);
    }
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t count)
{
    struct dispatcher *dispatcher = fuse_req_userdata(request);
    node_forget(&dispatcher->filesystem, id, count);
    fuse_reply_none(request);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    AUTO(call_end) struct call call = call_from(request, id, file);
    struct stat status;
    int result = operations_of(id)->getattr(&call, &status);
    if (result < 0)
        fuse_reply_err(request, -result);
    else
        fuse_reply_attr(request, &status, timeout_for(id));
}

/* A writable control file accepts times and modes and ignores them, so that `cp -p` works. */
static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int fields,
                       struct fuse_file_info *file)
{
    const struct node_operations *operations = operations_of(id);
    AUTO(call_end) struct call call = call_from(request, id, file);
    int result = operations->write ? 0 : -EROFS;
    if (fields & FUSE_SET_ATTR_SIZE && operations->truncate)
        result = operations->truncate(&call, (uint64_t)wanted->st_size);
    if (result < 0)
        fuse_reply_err(request, -result);
    else
        on_getattr(request, id, file);
}

static void on_access(fuse_req_t request, fuse_ino_t id, int wanted)
{
    const struct node_operations *operations = operations_of(id);
    AUTO(call_end) struct call call = call_from(request, id, NULL);
    struct stat status;
    int result = operations->getattr(&call, &status);
    if (result == 0 && wanted & W_OK && !operations->write && !operations->create)
        result = -EROFS;
    if (result == 0 && wanted & X_OK && !S_ISDIR(status.st_mode) && !(status.st_mode & 0111))
        result = -EACCES;
    fuse_reply_err(request, -result);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
    AUTO(call_end) struct call call = call_from(request, id, NULL);
    fuse_reply_readlink(request, operations_of(id)->readlink(&call));
}

struct reply_filler {
    struct directory_filler base;
    fuse_req_t request;
    const struct call *call;
    bool with_attributes;
    char *data;
    size_t capacity;
    size_t used;
};

static ino_t inode_of(uint64_t id)
{
    return operations_of(id) == &tree_operations ? (uint32_t)id : id;
}

static bool add_to_reply(struct reply_filler *filler, const char *name,
                         const struct fuse_entry_param *entry, uint64_t next)
{
    char *end = filler->data + filler->used;
    size_t room = filler->capacity - filler->used;
    size_t size =
        filler->with_attributes
            ? fuse_add_direntry_plus(filler->request, end, room, name, entry, (off_t)next)
            : fuse_add_direntry(filler->request, end, room, name, &entry->attr, (off_t)next);
    if (size <= room)
        filler->used += size;
    return size <= room;
}

static bool add_child(struct directory_filler *base, struct slice name, uint64_t id, mode_t mode,
                      uint64_t next)
{
    struct reply_filler *filler = (struct reply_filler *)base;
    if (name.size > LONGEST_LISTED_NAME)
        return true;
    char terminated[LONGEST_LISTED_NAME + 1];
    *(char *)mempcpy(terminated, name.data, name.size) = '\0';

    struct fuse_entry_param entry = {.attr = {.st_ino = inode_of(id), .st_mode = mode}};
    if (filler->with_attributes && operations_of(id) == &tree_operations &&
        node_is_current(filler->call, id))
        describe_entry(filler->call, id, &entry);
    if (!add_to_reply(filler, terminated, &entry, next + DOT_ENTRIES))
        return false;
    if (entry.ino != 0)
        node_remember(filler->call->filesystem, id);
    return true;
}

static int fill_directory(struct reply_filler *filler, uint64_t offset)
{
    const struct call *call = filler->call;
    const struct node_operations *operations = operations_of(call->id);
    for (; offset < DOT_ENTRIES; offset++) {
        struct fuse_entry_param entry = {
            .attr = {.st_ino = inode_of(offset == 0 ? call->id : operations->parent(call)),
                     .st_mode = S_IFDIR}};
        if (!add_to_reply(filler, offset == 0 ? "." : "..", &entry, offset + 1))
            return 0;
    }
    return operations->readdir ? operations->readdir(call, offset - DOT_ENTRIES, &filler->base) : 0;
}

static void list_directory(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                           const struct fuse_file_info *file, bool with_attributes)
{
    AUTO(call_end) struct call call = call_from(request, id, file);
    struct reply_filler filler = {
        .base.add = add_child,
        .request = request,
        .call = &call,
        .with_attributes = with_attributes,
        .data = thread_scratch(size),
        .capacity = size,
    };
    int result = filler.data ? fill_directory(&filler, (uint64_t)offset) : -ENOMEM;
    if (result < 0)
        fuse_reply_err(request, -result);
    else
        fuse_reply_buf(request, filler.data, filler.used);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    list_directory(request, id, size, offset, file, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    list_directory(request, id, size, offset, file, true);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
    AUTO(call_end) struct call call = call_from(request, id, NULL);
    const struct index *index = dataset_of(&call)->index;
    struct statvfs status = {
        .f_bsize = STATFS_BLOCK,
        .f_frsize = STATFS_BLOCK,
        .f_blocks = round_up(index_header(index)->file_bytes, STATFS_BLOCK) / STATFS_BLOCK,
        .f_files = index_node_count(index),
        .f_namemax = NAME_MAX,
    };
    fuse_reply_statfs(request, &status);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    const struct node_operations *operations = operations_of(parent);
    AUTO(call_end) struct call call = call_from(request, parent, NULL);
    fuse_reply_err(request, operations->unlink ? -operations->unlink(&call, name) : EROFS);
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    const struct node_operations *operations = operations_of(parent);
    AUTO(call_end) struct call call = call_from(request, parent, NULL);
    int result;
    if (!operations->rename || new_parent != parent)
        result = -EROFS;
    else if (flags & ~(unsigned)RENAME_NOREPLACE)
        result = -EINVAL;
    else
        result = operations->rename(&call, name, new_name, flags == 0);
    fuse_reply_err(request, -result);
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define REFUSED(name, ...)                                                                         \
    static void name(fuse_req_t request, fuse_ino_t id, __VA_ARGS__)                               \
    {                                                                                              \
        fuse_reply_err(request, EROFS);                                                            \
    }
REFUSED(on_mknod, const char *name, mode_t mode, dev_t device)
REFUSED(on_mkdir, const char *name, mode_t mode)
REFUSED(on_remove, const char *name)
REFUSED(on_link, fuse_ino_t parent, const char *name)
REFUSED(on_setxattr, const char *name, const char *value, size_t size, int flags)

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    fuse_reply_err(request, EROFS);
}
#pragma GCC diagnostic pop

void dispatch_add_name_callbacks(struct fuse_lowlevel_ops *callbacks)
{
    callbacks->lookup = on_lookup;
    callbacks->forget = on_forget;
    callbacks->getattr = on_getattr;
    callbacks->setattr = on_setattr;
    callbacks->access = on_access;
    callbacks->readlink = on_readlink;
    callbacks->readdir = on_readdir;
    callbacks->readdirplus = on_readdirplus;
    callbacks->statfs = on_statfs;
    callbacks->unlink = on_unlink;
    callbacks->rename = on_rename;
    callbacks->mknod = on_mknod;
    callbacks->mkdir = on_mkdir;
    callbacks->rmdir = on_remove;
    callbacks->removexattr = on_remove;
    callbacks->link = on_link;
    callbacks->symlink = on_symlink;
    callbacks->setxattr = on_setxattr;
}
