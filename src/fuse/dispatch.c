#include "fuse/dispatch.h"

#include "base/lock.h"
#include "base/number.h"

const struct node_operations *operations_of(uint64_t id)
{
    static const struct node_operations *const by_kind[NODE_KIND_COUNT] = {
        [NODE_TREE] = &tree_operations,
        [NODE_CONTROL_DIRECTORY] = &control_directory_operations,
        [NODE_CTL] = &ctl_operations,
        [NODE_LIST] = &list_operations,
        [NODE_ERRORS] = &errors_operations,
        [NODE_SHELF] = &shelf_operations,
        [NODE_SHELF_FILE] = &shelf_file_operations,
    };
    return by_kind[id >> NODE_KIND_SHIFT];
}

int dispatcher_create(struct dataset *dataset, struct dispatcher **dispatcher)
{
    AUTO(dispatcher_free) struct dispatcher *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    struct filesystem *filesystem = &created->filesystem;
    filesystem->dataset = dataset_ref(dataset);
    clock_gettime(CLOCK_REALTIME, &filesystem->mounted_at);
    pthread_mutex_init(&filesystem->listings_mutex, NULL);
    pthread_mutex_init(&created->handles_mutex, NULL);
    TRY(journal_create(&filesystem->journal));
    TRY(shelf_create(&filesystem->shelf));
    TRY(watchdog_start(&created->watchdog));
    *dispatcher = TAKE(created);
    return 0;
}

void dispatcher_free(struct dispatcher *dispatcher)
{
    struct filesystem *filesystem = &dispatcher->filesystem;
    watchdog_stop(dispatcher->watchdog);
    while (!LIST_EMPTY(&dispatcher->handles))
        handle_unref(dispatcher, LIST_FIRST(&dispatcher->handles));
    shelf_free(filesystem->shelf);
    journal_free(filesystem->journal);
    for (size_t i = 0; i < COUNT_OF(filesystem->listings); i++)
        listing_free(filesystem->listings[i]);
    dataset_unref(filesystem->dataset);
    free(dispatcher);
}

struct call call_from(fuse_req_t request, uint64_t id, const struct fuse_file_info *file)
{
    const struct handle *handle = handle_of(file);
    if (handle)
        return handle->call;
    struct dispatcher *dispatcher = fuse_req_userdata(request);
    return (struct call){
        .filesystem = &dispatcher->filesystem,
        .id = id,
        .reporter = {.journal = dispatcher->filesystem.journal, .uid = fuse_req_ctx(request)->uid},
    };
}

int describe_entry(const struct call *parent, uint64_t id, struct fuse_entry_param *entry)
{
    struct call call = {.filesystem = parent->filesystem, .id = id, .reporter = parent->reporter};
    *entry = (struct fuse_entry_param){
        .ino = id,
        .entry_timeout = timeout_for(id),
        .attr_timeout = timeout_for(id),
    };
    return operations_of(id)->getattr(&call, &entry->attr);
}

int handle_create(struct dispatcher *dispatcher, const struct call *call, struct handle **handle)
{
    *handle = malloc(sizeof(**handle));
    if (!*handle) {
        operations_of(call->id)->release(call);
        return -ENOMEM;
    }
    **handle = (struct handle){.call = *call, .references = 1};
    LOCKED(&dispatcher->handles_mutex);
    LIST_INSERT_HEAD(&dispatcher->handles, *handle, link);
    return 0;
}

void handle_unref(struct dispatcher *dispatcher, struct handle *handle)
{
    if (!handle || --handle->references > 0)
        return;
    operations_of(handle->call.id)->release(&handle->call);
    LOCKED(&dispatcher->handles_mutex);
    LIST_REMOVE(handle, link);
    free(handle);
}
