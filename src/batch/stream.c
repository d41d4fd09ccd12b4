#include "batch/stream.h"

void stream_open(struct stream *stream, struct plan *plan)
{
    *stream = (struct stream){.plan = plan};
}

void stream_close(struct stream *stream)
{
    plan_unref(TAKE(stream->plan));
}

ssize_t stream_read(struct stream *stream, char *data, size_t size, uint64_t offset,
                    const struct reporter *reporter, struct error *error)
{
    error->message[0] = '\0';
    if (stream->failure < 0)
        return stream->failure;
    ssize_t count = plan_read(stream->plan, data, size, offset, &stream->fetched_until, error);
    if (count < 0) {
        stream->failure = (int)count;
        journal_report(reporter, error->message);
    }
    return count;
}
