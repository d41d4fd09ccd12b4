#include "fuse/dispatch.h"

#include "base/lock.h"
#include "fuse/workers.h"
#include "metrics/stats.h"

const struct node_operations *operations_of(uint64_t id)
{
    static const struct node_operations *const by_kind[NODE_KIND_COUNT] = {
        [NODE_TREE] = &tree_operations,
        [NODE_CONTROL_DIRECTORY] = &control_directory_operations,
        [NODE_CTL] = &ctl_operations,
        [NODE_LIST] = &list_operations,
        [NODE_REPORT] = &report_operations,
        [NODE_NAMED_BATCH] = &named_batch_operations,
        [NODE_NAMED_BATCH_FILE] = &named_batch_file_operations,
        [NODE_PREFETCH] = &prefetch_operations,
        [NODE_OWN_LIST] = &own_list_operations,
        [NODE_EPOCHS] = &epochs_operations,
        [NODE_EPOCH] = &epoch_operations,
        [NODE_EPOCH_SHARD] = &epoch_shard_operations,
    };
    return by_kind[id >> NODE_KIND_SHIFT];
}

int dispatcher_create(struct dataset *dataset, const struct mount_options *options,
                      struct dispatcher **dispatcher)
{
    AUTO(dispatcher_free) struct dispatcher *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    struct filesystem *filesystem = &created->filesystem;
    filesystem->options = *options;
    filesystem->ownership =
        (struct ownership){options->has_uid, options->has_gid, options->has_umask,
                           options->uid,     options->gid,     options->umask};
    stats_start();
    pthread_mutex_init(&filesystem->error_cache.mutex, NULL);
    generations_start(&filesystem->generations);
    clock_gettime(CLOCK_REALTIME, &filesystem->mounted_at);
    pthread_mutex_init(&created->handles_mutex, NULL);
    TRY(generations_advance(&filesystem->generations, dataset));
    TRY(quota_create((uint64_t)options->user_memory, &filesystem->budget));
    TRY(user_node_cache_create(&filesystem->views));
    TRY(error_log_create(&filesystem->error_log));
    TRY(named_batches_create(&filesystem->named_batch));
    TRY(prefetcher_start(&filesystem->prefetcher));
    TRY(interrupts_start(&created->interrupts));
    *dispatcher = TAKE(created);
    return 0;
}

void dispatcher_free(struct dispatcher *dispatcher)
{
    struct filesystem *filesystem = &dispatcher->filesystem;
    refresher_stop(filesystem->refresher);
    interrupts_stop(dispatcher->interrupts);
    while (!LIST_EMPTY(&dispatcher->handles))
        handle_unref(dispatcher, LIST_FIRST(&dispatcher->handles));
    named_batches_free(filesystem->named_batch);
    prefetcher_stop(filesystem->prefetcher);
    user_node_cache_free(filesystem->views);
    quota_free(filesystem->budget);
    error_log_free(filesystem->error_log);
    generations_end(&filesystem->generations);
    free(dispatcher);
}

static bool has_own_generation(uint64_t id)
{
    return operations_of(id)->is_versioned && id != NODE_ROOT_ID;
}

/* Whoever knows a node's id keeps its generation alive, so it is always found. */
static struct generation *generation_of(struct filesystem *filesystem, uint64_t id)
{
    struct generations *generations = &filesystem->generations;
    return has_own_generation(id) ? generations_find(generations, node_serial(id))
                                  : generations_current(generations);
}

void node_remember(struct filesystem *filesystem, uint64_t id)
{
    if (has_own_generation(id))
        generation_of(filesystem, id);
}

void node_forget(struct filesystem *filesystem, uint64_t id, uint64_t count)
{
    if (!has_own_generation(id))
        return;
    struct generation *generation = generation_of(filesystem, id);
    if (operations_of(id)->forget)
        operations_of(id)->forget(generation, id);
    generation_drop(generation, count + 1);
}

bool node_is_current(const struct call *parent, uint64_t id)
{
    return !has_own_generation(id) || node_serial(id) == parent->generation->serial;
}

static struct request_ctx asker_of(const struct filesystem *filesystem, uid_t uid)
{
    struct request_ctx ctx = {.error_log = filesystem->error_log, .uid = uid};
    bool is_shared = filesystem->options.allow_other;
    if (is_shared)
        ctx.cred = cred_create_empty();
    ctx.account = is_shared && uid != 0 ? quota_account(filesystem->budget, uid)
                                        : quota_owner_account(filesystem->budget);
    return ctx;
}

struct call call_from(fuse_req_t request, uint64_t id, const struct fuse_file_info *file)
{
    struct dispatcher *dispatcher = fuse_req_userdata(request);
    struct filesystem *filesystem = &dispatcher->filesystem;
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    const struct handle *handle = handle_of(file);
    if (!operations_of(id)->is_mostly_brief)
        workers_may_block();
    struct generation *generation = generation_of(filesystem, id);
    if (generation->is_old)
        generation->was_used = true;
    struct request_ctx ctx = handle ? handle->call.ctx : asker_of(filesystem, caller->uid);
    ctx.process = (struct process_id){caller->pid, file ? file->lock_owner : 0};
    return (struct call){
        .filesystem = filesystem,
        .id = id,
        .generation = generation,
        .ctx = ctx,
        .gid = caller->gid,
        .thread = caller->pid,
        .state = handle ? handle->call.state : NULL,
    };
}

int describe_entry(const struct call *parent, uint64_t id, struct fuse_entry_param *entry)
{
    struct call call = *parent;
    call.id = id;
    call.state = NULL;
    *entry = (struct fuse_entry_param){
        .ino = id,
        .entry_timeout = timeout_for(id),
        .attr_timeout = timeout_for(id),
    };
    return operations_of(id)->getattr(&call, &entry->attr);
}

int handle_create(struct dispatcher *dispatcher, const struct call *call, struct handle **handle)
{
    AUTO(free) struct handle *created = malloc(sizeof(*created));
    int result = created ? error_log_take(&call->ctx, RESOURCE_OPENS, 1) : -ENOMEM;
    if (result < 0) {
        operations_of(call->id)->release(call);
        return result;
    }
    *created = (struct handle){.call = *call, .references = 1};
    created->call.generation = NULL;
    cred_ref(call->ctx.cred);
    LOCKED(&dispatcher->handles_mutex);
    LIST_INSERT_HEAD(&dispatcher->handles, created, link);
    *handle = TAKE(created);
    return 0;
}

void handle_unref(struct dispatcher *dispatcher, struct handle *handle)
{
    if (!handle || --handle->references > 0)
        return;
    workers_may_block();
    AUTO(call_end) struct call call = handle->call;
    call.generation = generation_of(call.filesystem, call.id);
    operations_of(call.id)->release(&call);
    cred_unref(call.ctx.cred);
    account_give(call.ctx.account, RESOURCE_OPENS, 1);
    LOCKED(&dispatcher->handles_mutex);
    LIST_REMOVE(handle, link);
    free(handle);
}
