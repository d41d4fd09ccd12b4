#include "fuse/static_file.h"

#include "base/out_range.h"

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
