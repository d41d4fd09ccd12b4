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

struct epoch_args {
    struct epoch_spec spec;
    struct plan *from;
};

static int make_epoch(struct user_node *node, struct sample_set *shared, const void *context)
{
    const struct epoch_args *args = context;
    const struct user_node_key *key = &node->key;
    AUTO(sample_set_unref) struct sample_set *samples = NULL;
    if (!shared)
        TRY(sample_set_create(key->dataset, key->directory, args->from, key->cred, &samples));
    return epoch_create(shared ? shared : samples, &args->spec.order, &node->epoch);
}

static int find_epoch(const struct call *call, struct user_node_key *key, uint32_t *serial,
                      struct error *error)
{
    struct epoch_args args;
    TRY(epoch_spec_parse(slice_of(key->name), &args.spec, error));
    const char *batch = args.spec.from.data;
    AUTO(plan_unref) struct plan *from = NULL;
    if (*batch && named_batch_find_plan(call->filesystem->named_batches, key->uid, batch, &from,
                                        &key->from) < 0)
        return error_set(error, -ENOENT, "there is no batches/%s" NAMED_BATCH_ARCHIVE_SUFFIX,
                         batch);
    args.from = from;
    key->dataset = from ? from->dataset : dataset_of(call);
    TRY(resolve_directory(key->dataset, key->cred, path_slice(&args.spec.directory),
                          &key->directory, error));
    if (!from && !perm_allows(key->cred, key->dataset,
                              index_node(key->dataset->index, key->directory), R_OK | X_OK))
        return error_set(error, -EACCES, "no permission to list the directory");
    struct user_node_maker maker = {make_epoch, &args};
    return user_node_cache_find_or_make(call->filesystem->user_nodes, key, maker, serial) < 0
               ? error_no_memory(error)
               : 0;
}

static int epochs_lookup(const struct call *call, const char *name, uint64_t *id)
{
    /* Shells and tools look for names of their own in any directory. */
    if (!strchr(name, '='))
        return -ENOENT;
    AUTO(cred_unref) struct cred *cred = NULL;
    TRY(call_find_cred(call, &cred));
    struct user_node_key key = {.name = name, .uid = call->ctx.uid, .cred = cred};
    struct error error;
    uint32_t serial = 0;
    int result = find_epoch(call, &key, &serial, &error);
    *id = node_serial_id(NODE_EPOCH, serial, 0);
    if (result < 0)
        return error_log_failure(&call->ctx, error_wrap(&error, result, "epochs/%s", name), &error);
    return 0;
}

const struct node_operations epochs_operations = {
    .mode = S_IFDIR | 0555,
    .lookup = epochs_lookup,
};

static int epoch_lookup(const struct call *call, const char *name, uint64_t *id)
{
    AUTO(user_node_put) struct user_node *node = NULL;
    TRY(call_hold_user_node(call, &node));
    uint32_t shard = (uint32_t)strtoul(name, NULL, 10);
    char canonical[SHARD_NAME_CAPACITY];
    snprintf(canonical, sizeof(canonical), SHARD_NAME, shard);
    if (shard >= epoch_shard_count(node->epoch) || strcmp(name, canonical) != 0)
        return -ENOENT;
    *id = node_serial_id(NODE_EPOCH_SHARD, node->serial, shard);
    return 0;
}

static int epoch_readdir(const struct call *call, uint64_t offset, struct directory_filler *filler)
{
    const struct user_node *node = call->state;
    for (uint64_t shard = offset; shard < epoch_shard_count(node->epoch); shard++) {
        char name[SHARD_NAME_CAPACITY];
        snprintf(name, sizeof(name), SHARD_NAME, (uint32_t)shard);
        uint64_t id = node_serial_id(NODE_EPOCH_SHARD, node->serial, (uint32_t)shard);
        if (!filler->add(filler, slice_of(name), id, S_IFREG, shard + 1))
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
    .mode = S_IFDIR | 0555,
    .lookup = epoch_lookup,
    .readdir = epoch_readdir,
    .parent = epoch_parent,
    .open = user_node_open,
    .release = user_node_release,
};

struct open_shard {
    struct user_node *node;
    struct epoch_shard *shard;
    char label[sizeof("epochs//") + NAME_MAX + SHARD_NAME_CAPACITY];
};

static int shard_getattr(const struct call *call, struct stat *status)
{
    AUTO(user_node_put) struct user_node *node = NULL;
    TRY(call_hold_user_node(call, &node));
    *status =
        control_status(call, S_IFREG | 0444, epoch_shard_size(node->epoch, (uint32_t)call->id));
    return 0;
}

static struct request_ctx labelled(const struct call *call, const struct open_shard *open)
{
    struct request_ctx ctx = call->ctx;
    ctx.context = open->label;
    return ctx;
}

/* A shard is read once, and the page cache would make that four times slower. */
static int shard_open(const struct call *call, int flags, struct opened *opened)
{
    (void)flags;
    AUTO(user_node_put) struct user_node *node = NULL;
    TRY(call_hold_user_node(call, &node));
    /* An open directory or shard keeps an epoch past a refresh, with the permissions it had. */
    if (node->key.cred && node->key.from == 0 && node->key.dataset != dataset_of(call))
        return -ESTALE;
    AUTO(free) struct open_shard *open = malloc(sizeof(*open));
    if (!open)
        return -ENOMEM;
    uint32_t number = (uint32_t)call->id;
    snprintf(open->label, sizeof(open->label), "epochs/%.*s/" SHARD_NAME, NAME_MAX, node->name,
             number);
    struct request_ctx ctx = labelled(call, open);
    struct error error;
    int result = epoch_shard_open(node->epoch, number, call->thread, &ctx, &open->shard, &error);
    if (result < 0)
        return error_log_failure(&ctx, result, &error);
    open->node = TAKE(node);
    *opened = (struct opened){.state = TAKE(open), .direct = true};
    return 0;
}

static ssize_t shard_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    const struct open_shard *open = call->state;
    struct request_ctx ctx = labelled(call, open);
    return epoch_shard_read(open->shard, data, size, offset, &ctx);
}

static void shard_release(const struct call *call)
{
    struct open_shard *open = call->state;
    epoch_shard_close(open->shard);
    user_node_put(open->node);
    free(open);
}

const struct node_operations epoch_shard_operations = {
    .is_constant = true,
    .getattr = shard_getattr,
    .open = shard_open,
    .read = shard_read,
    .release = shard_release,
};
