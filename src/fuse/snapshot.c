#include "fuse/snapshot.h"

#include "base/window.h"

#define UNCHARGED_SIZE (32 * KIB)

struct snapshot {
    struct buffer content;
    struct charge charge;
};

int snapshot_open(const struct call *call, struct buffer *content, struct opened *opened)
{
    AUTO(free) struct snapshot *kept = malloc(sizeof(*kept));
    if (!kept)
        return -ENOMEM;
    *kept = (struct snapshot){.content = *content, .charge.account = call->asker.account};
    /* A user who is over budget must still be able to read why. */
    if (content->size > UNCHARGED_SIZE)
        TRY(charge_set(&kept->charge, content->size));
    *content = (struct buffer){0};
    *opened = (struct opened){.state = TAKE(kept), .direct = true};
    return 0;
}

const struct buffer *snapshot_content(const struct call *call)
{
    return &((const struct snapshot *)call->state)->content;
}

ssize_t snapshot_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    return (ssize_t)window_read(buffer_text(snapshot_content(call)), data, size, offset);
}

void snapshot_release(const struct call *call)
{
    struct snapshot *snapshot = call->state;
    buffer_release(&snapshot->content);
    charge_set(&snapshot->charge, 0);
    free(snapshot);
}
