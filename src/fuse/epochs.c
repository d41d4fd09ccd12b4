/* `epochs/`, the epochs in it, and their shards. Any name that describes an epoch is there, so the
 * directory lists none. */
#include <limits.h>
#include <stdio.h>

#include "batch/resolve.h"
#include "fuse/node.h"

#define SHARD_NAME "%06u.tar"

enum {
    SHARD_NAME_CAPACITY = sizeof("4294967295.tar")
};

static int directory_getattr(const struct call *call, struct stat *status)
{
    *status = control_status(call, S_IFDIR | 0555, 0);
    return 0;
}

struct recipe {
    struct epoch_name name;
    struct plan *from;
};

static int make_epoch(struct view *view, struct split *shared, const void *context)
{
    const struct recipe *recipe = context;
    const struct view_key *key = &view->key;
    AUTO(split_unref) struct split *split = NULL;
    if (!shared)
        TRY(split_create(key->dataset, key->directory, recipe->from, key->rights, &split));
    return epoch_create(shared ? shared : split, &recipe->name.order, &view->epoch);
}

static int find_epoch(const struct call *call, struct view_key *key, uint32_t *serial,
                      struct error *error)
{
    struct recipe recipe;
    TRY(epoch_name_parse(text_of(key->name), &recipe.name, error));
    const char *batch = recipe.name.from.data;
    AUTO(plan_unref) struct plan *from = NULL;
    if (*batch && shelf_find_plan(call->filesystem->shelf, key->uid, batch, &from, &key->from) < 0)
        return error_set(error, -ENOENT, "there is no batches/%s" SHELF_ARCHIVE_SUFFIX, batch);
    recipe.from = from;
    key->dataset = from ? from->dataset : dataset_of(call);
    TRY(resolve_directory(key->dataset, key->rights, path_text(&recipe.name.directory),
                          &key->directory, error));
    if (!from && !rights_allow(key->rights, key->dataset,
                               index_node(key->dataset->index, key->directory), R_OK | X_OK))
        return error_set(error, -EACCES, "no permission to list the directory");
    struct view_maker maker = {make_epoch, &recipe};
    return views_find_or_make(call->filesystem->views, key, maker, serial) < 0
               ? error_no_memory(error)
               : 0;
}

static int epochs_lookup(const struct call *call, const char *name, uint64_t *id)
{
    /* Shells and tools look for names of their own in any directory. */
    if (!strchr(name, '='))
        return -ENOENT;
    AUTO(rights_unref) struct rights *rights = NULL;
    TRY(call_find_rights(call, &rights));
    struct view_key key = {.name = name, .uid = call->asker.uid, .rights = rights};
    struct error error;
    uint32_t serial = 0;
    int result = find_epoch(call, &key, &serial, &error);
    *id = node_view_id(NODE_EPOCH, serial, 0);
    if (result < 0)
        return journal_failure(&call->asker, error_wrap(&error, result, "epochs/%s", name), &error);
    return 0;
}

static uint64_t epochs_parent(const struct call *call)
{
    (void)call;
    return node_id(NODE_CONTROL_DIRECTORY, 0);
}

const struct node_operations epochs_operations = {
    .getattr = directory_getattr,
    .lookup = epochs_lookup,
    .parent = epochs_parent,
};

static int epoch_lookup(const struct call *call, const char *name, uint64_t *id)
{
    AUTO(view_let_go) struct view *view = NULL;
    TRY(call_hold_view(call, &view));
    uint32_t shard = (uint32_t)strtoul(name, NULL, 10);
    char proper[SHARD_NAME_CAPACITY];
    snprintf(proper, sizeof(proper), SHARD_NAME, shard);
    if (shard >= epoch_shard_count(view->epoch) || strcmp(name, proper) != 0)
        return -ENOENT;
    *id = node_view_id(NODE_EPOCH_SHARD, view->serial, shard);
    return 0;
}

static int epoch_readdir(const struct call *call, uint64_t offset, struct directory_filler *filler)
{
    const struct view *view = call->state;
    for (uint64_t shard = offset; shard < epoch_shard_count(view->epoch); shard++) {
        char name[SHARD_NAME_CAPACITY];
        snprintf(name, sizeof(name), SHARD_NAME, (uint32_t)shard);
        uint64_t id = node_view_id(NODE_EPOCH_SHARD, view->serial, (uint32_t)shard);
        if (!filler->add(filler, text_of(name), id, S_IFREG, shard + 1))
            break;
    }
    return 0;
}

static uint64_t epoch_parent(const struct call *call)
{
    (void)call;
    return node_id(NODE_EPOCHS, 0);
}

const struct node_operations epoch_operations = {
    .getattr = directory_getattr,
    .lookup = epoch_lookup,
    .readdir = epoch_readdir,
    .parent = epoch_parent,
    .open = view_node_open,
    .release = view_node_release,
};

struct open_shard {
    struct view *view;
    struct epoch_shard *shard;
    char label[sizeof("epochs//") + NAME_MAX + SHARD_NAME_CAPACITY];
};

static int shard_getattr(const struct call *call, struct stat *status)
{
    AUTO(view_let_go) struct view *view = NULL;
    TRY(call_hold_view(call, &view));
    *status =
        control_status(call, S_IFREG | 0444, epoch_shard_size(view->epoch, (uint32_t)call->id));
    return 0;
}

static struct asker labelled(const struct call *call, const struct open_shard *open)
{
    struct asker asker = call->asker;
    asker.context = open->label;
    return asker;
}

/* A shard is read once, and the page cache would make that four times slower. */
static int shard_open(const struct call *call, int flags, struct opened *opened)
{
    (void)flags;
    AUTO(view_let_go) struct view *view = NULL;
    TRY(call_hold_view(call, &view));
    AUTO(free) struct open_shard *open = malloc(sizeof(*open));
    if (!open)
        return -ENOMEM;
    uint32_t number = (uint32_t)call->id;
    snprintf(open->label, sizeof(open->label), "epochs/%.*s/" SHARD_NAME, NAME_MAX, view->name,
             number);
    struct asker asker = labelled(call, open);
    struct error error;
    int result = epoch_shard_open(view->epoch, number, call->thread, &asker, &open->shard, &error);
    if (result < 0)
        return journal_failure(&asker, result, &error);
    open->view = TAKE(view);
    *opened = (struct opened){.state = TAKE(open), .direct = true};
    return 0;
}

static ssize_t shard_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    const struct open_shard *open = call->state;
    struct asker asker = labelled(call, open);
    return epoch_shard_read(open->shard, data, size, offset, &asker);
}

static void shard_release(const struct call *call)
{
    struct open_shard *open = call->state;
    epoch_shard_close(open->shard);
    view_let_go(open->view);
    free(open);
}

const struct node_operations epoch_shard_operations = {
    .is_constant = true,
    .getattr = shard_getattr,
    .open = shard_open,
    .read = shard_read,
    .release = shard_release,
};
