/* What several kinds of node need. */
#include "fuse/node.h"

#include "base/out_range.h"
#include "fuse/caller.h"
#include "fuse/workers.h"

struct stat control_status(const struct call *call, mode_t mode, uint64_t size)
{
    struct timespec time = call->filesystem->mounted_at;
    return (struct stat){
        .st_ino = call->id,
        .st_mode = mode,
        .st_nlink = 1,
        .st_uid = geteuid(),
        .st_gid = getegid(),
        .st_size = (off_t)size,
        .st_blksize = MIB, /* buffered readers take their buffer's size from this */
        .st_blocks = (blkcnt_t)(round_up(size, 512) / 512),
        .st_atim = time,
        .st_mtim = time,
        .st_ctim = time,
    };
}

void call_may_block(const struct call *call)
{
    struct reader *reader = dataset_of(call)->reader;
    if (reader->operations->is_cold(reader) || open_versions_are_cold(call->filesystem->versions))
        workers_may_block();
}

int call_find_cred(const struct call *call, struct cred **cred)
{
    *cred = NULL;
    if (!call->filesystem->options.allow_other)
        return 0;
    struct identity identity = {.uid = call->ctx.uid, .gid = call->gid};
    return caller_find_cred(call->thread, identity, &call->filesystem->options.ownership, cred);
}

int call_hold_user_node(const struct call *call, struct user_node **node)
{
    *node = user_node_cache_hold(call->filesystem->user_nodes, node_serial(call->id));
    return *node ? 0 : -ESTALE;
}

int user_node_open(const struct call *call, int flags, struct opened *opened)
{
    (void)flags;
    struct user_node *node;
    TRY(call_hold_user_node(call, &node));
    *opened = (struct opened){.state = node, .keeps_cache = true};
    return 0;
}

void user_node_release(const struct call *call)
{
    user_node_put(call->state);
}

int static_file_open(const struct call *call, struct buffer *content, struct opened *opened)
{
    AUTO(free) struct buffer *kept = malloc(sizeof(*kept));
    if (!kept)
        return -ENOMEM;
    TRY(error_log_take(&call->ctx, RESOURCE_REPORTS, content->size));
    *kept = *content;
    *content = (struct buffer){0};
    *opened = (struct opened){.state = TAKE(kept), .direct = true};
    return 0;
}

ssize_t static_file_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    return (ssize_t)out_range_read(buffer_slice(call->state), data, size, offset);
}

void static_file_release(const struct call *call)
{
    struct buffer *kept = call->state;
    account_give(call->ctx.account, RESOURCE_REPORTS, kept->size);
    buffer_release(kept);
    free(kept);
}
