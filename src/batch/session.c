#include "batch/session.h"

#include <stdio.h>

#include "base/lock.h"
#include "base/number.h"
#include "batch/stream.h"

#define LARGEST_KEPT_BUFFER (64 * KIB)

enum session_state {
    SESSION_NEW,
    SESSION_WRITING,
    SESSION_READING,
    SESSION_FAILED,
};

struct session {
    pthread_mutex_t mutex;
    enum session_state state;
    struct buffer manifest;
    uint64_t written;
    struct stream stream;
    uint64_t stream_start;
    int failure; /* while writing: what the first read will give */
    char *cause;
};

int session_create(struct session **session)
{
    *session = calloc(1, sizeof(**session));
    if (!*session)
        return -ENOMEM;
    pthread_mutex_init(&(*session)->mutex, NULL);
    return 0;
}

void session_free(struct session *session)
{
    stream_close(&session->stream);
    buffer_release(&session->manifest);
    free(session->cause);
    free(session);
}

/* A write that failed would make the rest of the manifest pass for a new one. So a manifest that
 * cannot be kept is swallowed, and fails at its read; only a writer that never stops is refused. */
int session_write(struct session *session, struct text data)
{
    LOCKED(&session->mutex);
    if (session->state != SESSION_WRITING) {
        stream_close(&session->stream);
        free(TAKE(session->cause));
        session->state = SESSION_WRITING;
        session->written = 0;
        session->failure = 0;
    }
    session->written += data.size;
    if (session->written > MANIFEST_BYTE_LIMIT)
        session->failure = -E2BIG;
    if (session->failure == 0)
        session->failure = buffer_append(&session->manifest, data.data, data.size);
    if (session->failure < 0)
        buffer_release(&session->manifest);
    return session->written > 2 * (uint64_t)MANIFEST_BYTE_LIMIT ? -E2BIG : 0;
}

static int fail(struct session *session, int code, const struct error *error)
{
    stream_close(&session->stream);
    session->state = SESSION_FAILED;
    session->failure = code;
    session->cause = strdup(error->message);
    return code;
}

static int start_stream(struct session *session, struct dataset *dataset,
                        const struct reporter *reporter, struct error *error)
{
    if (session->state == SESSION_NEW)
        return error_set(error, -ENODATA,
                         "ctl: read with no manifest; write and read through one open, "
                         "or use " RESERVED_NAME "/batches/");
    if (session->failure < 0)
        return session->failure == -E2BIG ? manifest_refuse_size(error) : error_no_memory(error);

    struct plan *plan = NULL;
    int result = plan_build(dataset, buffer_text(&session->manifest), reporter, &plan, error);
    session->manifest.size = 0;
    if (session->manifest.capacity > LARGEST_KEPT_BUFFER)
        buffer_release(&session->manifest);
    stream_open(&session->stream, plan);
    return result;
}

ssize_t session_read(struct session *session, struct dataset *dataset, char *data, size_t size,
                     uint64_t offset, const struct reporter *reporter)
{
    LOCKED(&session->mutex);
    struct error error;
    if (session->state == SESSION_FAILED)
        return session->failure;
    if (session->state != SESSION_READING) {
        int result = start_stream(session, dataset, reporter, &error);
        if (result < 0) {
            journal_report(reporter, error.message);
            return fail(session, result, &error);
        }
        session->state = SESSION_READING;
        session->stream_start = offset;
    }
    if (offset < session->stream_start) {
        journal_report(reporter, "ctl: read before the position at which the stream started");
        return -EINVAL;
    }
    ssize_t count =
        stream_read(&session->stream, data, size, offset - session->stream_start, reporter, &error);
    return count < 0 ? fail(session, (int)count, &error) : count;
}

void session_failure(struct session *session, char *message, size_t capacity)
{
    LOCKED(&session->mutex);
    snprintf(message, capacity, "%s", session->cause ? session->cause : "");
}
