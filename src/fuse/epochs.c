/* `epochs/`, the epochs in it, and their shards. Any name that describes an epoch is there, so the
 * directory lists none. An epoch lists only its shards, for loaders that take all that they find.
 */
#include <limits.h>
#include <stdio.h>

#include "fuse/node.h"

#define SHARD_NAME "%06u.tar"
#define ORDER_NAME "order"

enum {
    SHARD_NAME_CAPACITY = sizeof("4294967295.tar")
};

struct epoch_args {
    const struct call *call;
    struct epoch_spec spec;
    struct plan *from;
    struct error *error;
};

static int make_epoch(struct user_node *node, const void *context)
{
    const struct epoch_args *args = context;
    struct sample_filter filter = {
        .dataset = node->key.dataset,
        .from = args->from,
        .from_number = node->key.from,
        .cred = node->key.cred,
        .rules = args->spec.rules,
    };
    struct sample_set_finder finder = {user_node_cache_find_samples, node->owner};
    char label[sizeof("epochs/") + EPOCH_NAME_LIMIT];
    snprintf(label, sizeof(label), "epochs/%s", node->name);
    struct request_ctx ctx = args->call->ctx;
    ctx.context = label;
    return epoch_create(&args->spec, &filter, finder, &ctx, &node->epoch, args->error);
}

/* Gives a reference to the version that an epoch without `from=` is of. */
static int find_dataset(const struct call *call, const struct epoch_spec *spec,
                        struct dataset **dataset, struct error *error)
{
    if (version_name_is_set(&spec->version))
        return open_versions_find(call->filesystem->versions, &spec->version, dataset, error);
    *dataset = dataset_ref(dataset_of(call));
    return 0;
}

static int find_batch(const struct call *call, const struct epoch_spec *spec, struct plan **plan,
                      uint64_t *number, struct error *error)
{
    const char *name = spec->from.data;
    if (named_batch_find_plan(call->filesystem->named_batches, call->ctx.uid, name, plan, number) <
        0)
        return error_set(error, -ENOENT, "there is no batches/%s" NAMED_BATCH_ARCHIVE_SUFFIX, name);
    const struct version *version = &(*plan)->dataset->version;
    if (version_name_is_set(&spec->version) && !version_name_matches(&spec->version, version))
        return error_set(error, -EINVAL,
                         "batches/%s was written against version %" PRIu32
                         ", not the one that version= names",
                         name, version->number);
    return 0;
}

static int find_epoch(const struct call *call, struct user_node_key *key, uint32_t *serial,
                      struct error *error)
{
    struct epoch_args args = {.call = call, .error = error};
    TRY(epoch_spec_parse(slice_of(key->name), &args.spec, error));
    AUTO(plan_unref) struct plan *from = NULL;
    AUTO(dataset_unref) struct dataset *dataset = NULL;
    TRY(args.spec.from.size > 0 ? find_batch(call, &args.spec, &from, &key->from, error)
                                : find_dataset(call, &args.spec, &dataset, error));
    args.from = from;
    key->dataset = from ? from->dataset : dataset;
    struct user_node_maker maker = {make_epoch, &args};
    int result = user_node_cache_find_or_make(call->filesystem->user_nodes, key, maker, serial);
    return result == -ENOMEM ? error_no_memory(error) : result;
}

/* An open directory or shard keeps an epoch past a refresh, with the permissions it had. Asking for
 * a named version also keeps it open. */
static int check_permissions_hold(const struct call *call, const struct user_node *node)
{
    if (node->key.from != 0)
        return 0;
    struct epoch_spec spec;
    struct error ignored;
    AUTO(dataset_unref) struct dataset *dataset = NULL;
    if (epoch_spec_parse(slice_of(node->name), &spec, &ignored) == 0)
        find_dataset(call, &spec, &dataset, &ignored);
    return node->key.cred && node->key.dataset != dataset ? -ESTALE : 0;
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
    if (strcmp(name, ORDER_NAME) == 0) {
        *id = node_serial_id(NODE_EPOCH_ORDER, node->serial, 0);
        return 0;
    }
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
    struct error error;
    uint64_t size = 0;
    int result = epoch_shard_size(node->epoch, (uint32_t)call->id, &size, &error);
    if (result < 0) {
        error_prepend(&error, "epochs/%s/" SHARD_NAME, node->name, (uint32_t)call->id);
        return error_log_failure(&call->ctx, result, &error);
    }
    *status = control_status(call, S_IFREG | 0444, size);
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
    TRY(check_permissions_hold(call, node));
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

static int order_getattr(const struct call *call, struct stat *status)
{
    AUTO(user_node_put) struct user_node *node = NULL;
    TRY(call_hold_user_node(call, &node));
    *status = control_status(call, S_IFREG | 0444, epoch_order_size(node->epoch));
    return 0;
}

struct open_order {
    struct user_node *node;
    struct epoch_order_file *file;
};

/* A read tells where its reader is, so the kernel must not read ahead. */
static int order_open(const struct call *call, int flags, struct opened *opened)
{
    (void)flags;
    AUTO(user_node_put) struct user_node *node = NULL;
    TRY(call_hold_user_node(call, &node));
    TRY(check_permissions_hold(call, node));
    AUTO(free) struct open_order *open = malloc(sizeof(*open));
    TRY(open ? epoch_order_open(node->epoch, &call->ctx, &open->file) : -ENOMEM);
    open->node = TAKE(node);
    *opened = (struct opened){.state = TAKE(open), .direct = true};
    return 0;
}

static ssize_t order_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    const struct open_order *open = call->state;
    struct error error;
    ssize_t count = epoch_order_read(open->file, data, size, offset, &error);
    if (count >= 0)
        return count;
    error_prepend(&error, "epochs/%s/" ORDER_NAME, open->node->name);
    return error_log_failure(&call->ctx, (int)count, &error);
}

static void order_release(const struct call *call)
{
    struct open_order *open = call->state;
    epoch_order_close(open->file);
    user_node_put(open->node);
    free(open);
}

const struct node_operations epoch_order_operations = {
    .is_constant = true,
    .getattr = order_getattr,
    .open = order_open,
    .read = order_read,
    .release = order_release,
};
