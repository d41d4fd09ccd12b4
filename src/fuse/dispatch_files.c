#include <batchfs/control.h>

#include "base/thread.h"
#include "fuse/dispatch.h"

/* A call that may wait on a source, and so runs under the watchdog. */
struct slow_call {
    struct dispatcher *dispatcher;
    struct handle *handle;
    struct call call;
    struct watch watch;
};

/* Returns false once it has refused the request. */
static bool begin_slow_call(struct slow_call *slow, fuse_req_t request, fuse_ino_t id,
                            const struct fuse_file_info *file, enum caller_wait wait)
{
    slow->dispatcher = fuse_req_userdata(request);
    slow->handle = handle_of(file);
    slow->call = call_from(request, id, file);
    if (error_log_take(&slow->call.ctx, RESOURCE_REQUESTS, 1) < 0) {
        cleanup_call_end(&slow->call);
        fuse_reply_err(request, EAGAIN);
        return false;
    }
    if (slow->handle)
        slow->handle->references++;
    interrupts_begin(slow->dispatcher->interrupts, &slow->watch, request, wait);
    return true;
}

/* Replies to a failure itself. Returns whether a success is left for the caller to reply to. */
static bool end_slow_call(struct slow_call *slow, ssize_t result)
{
    bool is_awaited = interrupts_end(slow->dispatcher->interrupts, &slow->watch);
    account_give(slow->call.ctx.account, RESOURCE_REQUESTS, 1);
    handle_unref(slow->dispatcher, slow->handle);
    cleanup_call_end(&slow->call);
    if (is_awaited && result < 0)
        fuse_reply_err(slow->watch.request, (int)-result);
    return is_awaited && result >= 0;
}

static int open_node(struct dispatcher *dispatcher, struct call call, struct fuse_file_info *file)
{
    const struct node_operations *operations = operations_of(call.id);
    if (!operations->write && ((file->flags & O_ACCMODE) != O_RDONLY || file->flags & O_TRUNC))
        return -EROFS;
    AUTO(cred_unref) struct cred *cred = NULL;
    if (operations->takes_manifests) {
        TRY(call_find_cred(&call, &cred));
        call.ctx.cred = cred;
    }
    struct opened opened = {0};
    if (operations->open)
        TRY(operations->open(&call, file->flags, &opened));
    if (opened.state) {
        struct handle *handle;
        call.state = opened.state;
        TRY(handle_create(dispatcher, &call, &handle));
        handle->is_direct = opened.direct;
        file->fh = (uintptr_t)handle;
    }
    if (opened.content.size > 0) {
        struct fuse_bufvec content = FUSE_BUFVEC_INIT(opened.content.size);
        content.buf[0].mem = (void *)opened.content.data;
        fuse_lowlevel_notify_store(dispatcher->session, call.id, 0, &content, 0);
    }
    file->direct_io = opened.direct;
    file->keep_cache = opened.keeps_cache;
    file->cache_readdir = opened.keeps_cache;
#if FUSE_USE_VERSION >= 312
    file->noflush = !opened.wants_flush;
#endif
    return 0;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    struct slow_call slow;
    if (!begin_slow_call(&slow, request, id, NULL, CALLER_WAITS))
        return;
    int result = open_node(slow.dispatcher, slow.call, file);
    /* No release comes for an open whose reply was lost. */
    if (!end_slow_call(&slow, result) || fuse_reply_open(request, file) < 0)
        handle_unref(slow.dispatcher, handle_of(file));
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    (void)mode;
    const struct node_operations *operations = operations_of(parent);
    struct dispatcher *dispatcher = fuse_req_userdata(request);
    AUTO(call_end) struct call call = call_from(request, parent, NULL);
    struct fuse_entry_param entry;
    uint64_t id;
    int result = operations->create ? operations->create(&call, name, &id) : -EROFS;
    if (result == 0)
        result = describe_entry(&call, id, &entry);
    if (result == 0) {
        call.id = id;
        result = open_node(dispatcher, call, file);
    }
    if (result < 0)
        fuse_reply_err(request, -result);
    else if (fuse_reply_create(request, &entry, file) < 0)
        handle_unref(dispatcher, handle_of(file));
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    const struct node_operations *operations = operations_of(id);
    bool is_direct = handle_of(file) && handle_of(file)->is_direct;
    struct slow_call slow;
    if (!begin_slow_call(&slow, request, id, file,
                         is_direct ? CALLER_READS : CALLER_WAITS_FOR_A_PAGE))
        return;
    char *data = thread_scratch(size);
    ssize_t count = data ? 0 : -ENOMEM;
    if (data && operations->read)
        count = operations->read(&slow.call, data, size, (uint64_t)offset);
    if (end_slow_call(&slow, count))
        fuse_reply_buf(request, data, (size_t)count);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    struct slow_call slow;
    if (!begin_slow_call(&slow, request, id, file, CALLER_WAITS))
        return;
    int result = operations_of(id)->write(&slow.call, (struct slice){data, size}, (uint64_t)offset);
    if (end_slow_call(&slow, result))
        fuse_reply_write(request, size);
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    const struct node_operations *operations = operations_of(id);
    struct slow_call slow;
    if (!begin_slow_call(&slow, request, id, file, CALLER_WAITS))
        return;
    if (end_slow_call(&slow, operations->flush ? operations->flush(&slow.call) : 0))
        fuse_reply_err(request, 0);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
    (void)data_only;
    const struct node_operations *operations = operations_of(id);
    struct slow_call slow;
    if (!begin_slow_call(&slow, request, id, file, CALLER_WAITS))
        return;
    if (end_slow_call(&slow, operations->fsync ? operations->fsync(&slow.call) : 0))
        fuse_reply_err(request, 0);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    handle_unref(fuse_req_userdata(request), handle_of(file));
    fuse_reply_err(request, 0);
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
static void on_ioctl(fuse_req_t request, fuse_ino_t id, unsigned command, void *argument,
                     struct fuse_file_info *file, unsigned flags, const void *input,
                     size_t input_size, size_t output_size)
{
    const struct node_operations *operations = operations_of(id);
    if (!operations->ioctl || _IOC_TYPE(command) != _IOC_TYPE(BATCHFS_SEND)) {
        fuse_reply_err(request, ENOTTY);
        return;
    }
    struct slow_call slow;
    if (!begin_slow_call(&slow, request, id, file, CALLER_WAITS))
        return;
    char *data = thread_scratch(_IOC_SIZE(command));
    if (data && input_size > 0)
        memcpy(data, input, MIN(input_size, _IOC_SIZE(command)));
    int used = data ? operations->ioctl(&slow.call, command, data) : -ENOMEM;
    if (end_slow_call(&slow, used))
        fuse_reply_ioctl(request, 0, data, (size_t)used);
}
#pragma GCC diagnostic pop

void dispatch_add_file_callbacks(struct fuse_lowlevel_ops *callbacks)
{
    callbacks->open = on_open;
    callbacks->opendir = on_open;
    callbacks->create = on_create;
    callbacks->read = on_read;
    callbacks->write = on_write;
    callbacks->flush = on_flush;
    callbacks->fsync = on_fsync;
    callbacks->ioctl = on_ioctl;
    callbacks->release = on_release;
    callbacks->releasedir = on_release;
}
