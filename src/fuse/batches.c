/* `batches/` and the files in it. Users share the directory's name and see different files, so the
 * kernel may keep nothing. */
#include <fcntl.h>

#include "fuse/static_file.h"

static struct shelf *shelf_of(const struct call *call)
{
    return call->filesystem->shelf;
}

static int directory_getattr(const struct call *call, struct stat *status)
{
    *status = control_status(call, S_IFDIR | 0777, 0);
    return 0;
}

static int directory_lookup(const struct call *call, const char *name, uint64_t *id)
{
    uint64_t number;
    TRY(shelf_find(shelf_of(call), call->asker.uid, name, &number));
    *id = node_id(NODE_SHELF_FILE, number);
    return 0;
}

static int directory_open(const struct call *call, int flags, struct opened *opened)
{
    (void)flags;
    AUTO(buffer_release) struct buffer items = {0};
    TRY(shelf_list(shelf_of(call), call->asker.uid, &items));
    return snapshot_open(call, &items, opened);
}

static int directory_readdir(const struct call *call, uint64_t offset,
                             struct directory_filler *filler)
{
    const struct buffer *items = call->state;
    for (uint64_t next = 0; next < items->size;) {
        const struct shelf_item *item = (const struct shelf_item *)(items->data + next);
        next += item->record_size;
        if (next > offset && !filler->add(filler, text_of(item->name),
                                          node_id(NODE_SHELF_FILE, item->number), S_IFREG, next))
            break;
    }
    return 0;
}

static uint64_t directory_parent(const struct call *call)
{
    (void)call;
    return node_id(NODE_CONTROL_DIRECTORY, 0);
}

static int explain_bad_name(const struct call *call, int result)
{
    if (result == -EINVAL)
        journal_report(&call->asker,
                       "batches: a manifest's name cannot end in " SHELF_ARCHIVE_SUFFIX
                       "; write NAME, then read NAME.tar");
    return result;
}

static int directory_create(const struct call *call, const char *name, uint64_t *id)
{
    uint64_t number;
    TRY(explain_bad_name(call, shelf_add(shelf_of(call), &call->asker, name, &number)));
    *id = node_id(NODE_SHELF_FILE, number);
    return 0;
}

static int directory_unlink(const struct call *call, const char *name)
{
    return shelf_remove(shelf_of(call), call->asker.uid, name);
}

static int directory_rename(const struct call *call, const char *name, const char *new_name,
                            bool may_replace)
{
    return explain_bad_name(
        call, shelf_rename(shelf_of(call), call->asker.uid, name, new_name, may_replace));
}

const struct node_operations shelf_operations = {
    .getattr = directory_getattr,
    .lookup = directory_lookup,
    .open = directory_open,
    .readdir = directory_readdir,
    .parent = directory_parent,
    .create = directory_create,
    .unlink = directory_unlink,
    .rename = directory_rename,
    .release = snapshot_release,
};

static int file_getattr(const struct call *call, struct stat *status)
{
    struct shelf_status file;
    TRY(shelf_status(shelf_of(call), node_number(call->id), &file));
    *status = control_status(call, S_IFREG | (file.is_archive ? 0444 : 0644), file.size);
    status->st_uid = file.uid;
    status->st_nlink = file.has_name;
    status->st_mtim = status->st_ctim = file.mtime;
    return 0;
}

static int file_open(const struct call *call, int flags, struct opened *opened)
{
    struct shelf_status file;
    struct shelf_handle *handle;
    TRY(shelf_status(shelf_of(call), node_number(call->id), &file));
    TRY(shelf_open(shelf_of(call), &call->asker, node_number(call->id), flags, &handle));
    /* An archive goes through the page cache, so that it can be mapped. Its pages are dropped at
     * each open, so that each open notices a changed source. */
    *opened = (struct opened){
        .state = handle,
        .direct = !file.is_archive,
        .wants_flush = !file.is_archive,
    };
    return 0;
}

static ssize_t file_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    return shelf_read(call->state, data, size, offset, &call->asker);
}

static int file_write(const struct call *call, struct text data, uint64_t offset)
{
    return shelf_write(call->state, data, offset);
}

static int file_flush(const struct call *call)
{
    return shelf_publish(call->state, dataset_of(call), false, &call->asker);
}

static void file_release(const struct call *call)
{
    shelf_publish(call->state, dataset_of(call), true, &call->asker);
    shelf_close(call->state);
}

static int file_truncate(const struct call *call, uint64_t size)
{
    if (call->state)
        return shelf_resize(call->state, size);
    AUTO(rights_unref) struct rights *rights = NULL;
    TRY(call_find_rights(call, &rights));
    struct opened opened;
    TRY(file_open(call, O_WRONLY, &opened));
    struct call own = *call;
    own.asker.rights = rights;
    own.state = opened.state;
    int result = shelf_resize(own.state, size);
    file_release(&own);
    return result;
}

const struct node_operations shelf_file_operations = {
    .takes_manifests = true,
    .getattr = file_getattr,
    .open = file_open,
    .read = file_read,
    .write = file_write,
    .truncate = file_truncate,
    .flush = file_flush,
    .release = file_release,
};
