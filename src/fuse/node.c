/* What several kinds of node need. */
#include "fuse/node.h"

#include "base/number.h"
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
    if (reader->operations->is_cold(reader))
        workers_may_block();
}

int call_find_cred(const struct call *call, struct cred **cred)
{
    *cred = NULL;
    if (!call->filesystem->options.allow_other)
        return 0;
    struct identity identity = {.uid = call->ctx.uid, .gid = call->gid};
    return caller_find_cred(call->thread, identity, &call->filesystem->ownership, cred);
}

int call_hold_view(const struct call *call, struct view **view)
{
    *view = user_node_cache_hold(call->filesystem->views, node_serial(call->id));
    return *view ? 0 : -ESTALE;
}

int view_node_open(const struct call *call, int flags, struct opened *opened)
{
    (void)flags;
    struct view *view;
    TRY(call_hold_view(call, &view));
    *opened = (struct opened){.state = view, .keeps_cache = true};
    return 0;
}

void view_node_release(const struct call *call)
{
    view_put(call->state);
}
