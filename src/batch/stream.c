#include "batch/stream.h"

void stream_open(struct stream *stream, struct plan *plan)
{
    *stream = (struct stream){.plan = plan};
}

void stream_close(struct stream *stream)
{
    encoded_free(TAKE(stream->encoded));
    plan_unref(TAKE(stream->plan));
}

static ssize_t produce(struct stream *stream, char *data, size_t size, uint64_t offset,
                       struct error *error)
{
    if (!plan_needs_encoding(stream->plan))
        return plan_read(stream->plan, data, size, offset, &stream->fetched_until, error);
    if (!stream->encoded && encoded_create(stream->plan, &stream->encoded) < 0)
        return error_no_memory(error);
    return encoded_read(stream->encoded, data, size, offset, error);
}

ssize_t stream_read(struct stream *stream, char *data, size_t size, uint64_t offset,
                    const struct reporter *reporter, struct error *error)
{
    error->message[0] = '\0';
    if (stream->failure < 0)
        return stream->failure;
    ssize_t count = produce(stream, data, size, offset, error);
    if (count >= 0)
        return count;
    journal_report(reporter, error->message);
    stream->failure = dataset_public_errno((int)count);
    return stream->failure;
}
