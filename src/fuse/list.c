/* `list`, `list0` and `links0`: a generation's, or on a shared mount a view of each user's own. */
#include "base/lock.h"
#include "fuse/node.h"

static int find_listing(const struct call *call, const struct file_list **listing)
{
    struct generation *generation = call->generation;
    enum file_list_kind which = (uint32_t)call->id;
    LOCKED(&generation->listings_mutex);
    if (!generation->listings[which])
        TRY(file_list_create(generation->dataset, which, NULL, &generation->listings[which]));
    *listing = generation->listings[which];
    return 0;
}

static int list_getattr(const struct call *call, struct stat *status)
{
    const struct file_list *listing;
    TRY(find_listing(call, &listing));
    *status = control_status(call, S_IFREG | 0444, file_list_size(listing));
    return 0;
}

static int list_open(const struct call *call, int flags, struct opened *opened)
{
    (void)call;
    (void)flags;
    opened->keeps_cache = true;
    return 0;
}

static ssize_t list_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    const struct file_list *listing;
    TRY(find_listing(call, &listing));
    return (ssize_t)file_list_read(listing, data, size, offset);
}

const struct node_operations list_operations = {
    .is_constant = true,
    .is_versioned = true,
    .getattr = list_getattr,
    .open = list_open,
    .read = list_read,
};

static int make_listing(struct view *view, struct sample_set *split, const void *kind)
{
    (void)split;
    return file_list_create(view->key.dataset, *(const enum file_list_kind *)kind, view->key.cred,
                            &view->listing);
}

int list_identify(const struct call *call, const char *name, enum file_list_kind kind, uint64_t *id)
{
    if (!call->filesystem->options.allow_other) {
        *id = node_versioned_id(NODE_LIST, call->generation, kind);
        return 0;
    }
    AUTO(cred_unref) struct cred *cred = NULL;
    TRY(call_find_cred(call, &cred));
    struct view_key key = {
        .name = name, .uid = call->ctx.uid, .dataset = dataset_of(call), .cred = cred};
    struct view_maker maker = {make_listing, &kind};
    uint32_t serial;
    TRY(user_node_cache_find_or_make(call->filesystem->views, &key, maker, &serial));
    *id = node_view_id(NODE_OWN_LIST, serial, 0);
    return 0;
}

static int own_list_getattr(const struct call *call, struct stat *status)
{
    AUTO(view_put) struct view *view = NULL;
    TRY(call_hold_view(call, &view));
    *status = control_status(call, S_IFREG | 0400, file_list_size(view->listing));
    status->st_uid = view->key.uid;
    return 0;
}

static ssize_t own_list_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    const struct view *view = call->state;
    return (ssize_t)file_list_read(view->listing, data, size, offset);
}

const struct node_operations own_list_operations = {
    .getattr = own_list_getattr,
    .open = view_node_open,
    .read = own_list_read,
    .release = view_node_release,
};
