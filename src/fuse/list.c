/* `list`, `list0` and `links0`. */
#include "base/lock.h"
#include "fuse/node.h"

static int find_listing(const struct call *call, const struct listing **listing)
{
    struct generation *generation = call->generation;
    enum listing_kind which = (uint32_t)call->id;
    LOCKED(&generation->listings_mutex);
    if (!generation->listings[which])
        TRY(listing_create(generation->dataset->index, which, &generation->listings[which]));
    *listing = generation->listings[which];
    return 0;
}

static int list_getattr(const struct call *call, struct stat *status)
{
    const struct listing *listing;
    TRY(find_listing(call, &listing));
    *status = control_status(call, S_IFREG | 0444, listing_size(listing));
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
    const struct listing *listing;
    TRY(find_listing(call, &listing));
    return (ssize_t)listing_read(listing, data, size, offset);
}

const struct node_operations list_operations = {
    .is_constant = true,
    .is_versioned = true,
    .getattr = list_getattr,
    .open = list_open,
    .read = list_read,
};
