#include "fuse/snapshot.h"

#include "base/window.h"

int snapshot_open(struct buffer *content, struct opened *opened)
{
    struct buffer *kept = malloc(sizeof(*kept));
    if (!kept)
        return -ENOMEM;
    *kept = *content;
    *content = (struct buffer){0};
    *opened = (struct opened){.state = kept, .direct = true};
    return 0;
}

ssize_t snapshot_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    return (ssize_t)window_read(buffer_text(call->state), data, size, offset);
}

void snapshot_release(const struct call *call)
{
    buffer_release(call->state);
    free(call->state);
}
