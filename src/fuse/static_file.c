#include "fuse/static_file.h"

#include "base/out_range.h"

int snapshot_open(const struct call *call, struct buffer *content, struct opened *opened)
{
    AUTO(free) struct buffer *kept = malloc(sizeof(*kept));
    if (!kept)
        return -ENOMEM;
    TRY(journal_take(&call->asker, RESOURCE_REPORTS, content->size));
    *kept = *content;
    *content = (struct buffer){0};
    *opened = (struct opened){.state = TAKE(kept), .direct = true};
    return 0;
}

ssize_t snapshot_read(const struct call *call, char *data, size_t size, uint64_t offset)
{
    return (ssize_t)window_read(buffer_text(call->state), data, size, offset);
}

void snapshot_release(const struct call *call)
{
    struct buffer *kept = call->state;
    account_give(call->asker.account, RESOURCE_REPORTS, kept->size);
    buffer_release(kept);
    free(kept);
}
