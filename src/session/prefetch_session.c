#include "session/prefetch_session.h"

#include "session/lock_interruptible.h"
#include "session/manifest_buffer.h"
#include "session/sharers.h"

struct prefetch_session {
    pthread_mutex_t mutex;
    struct prefetch_ticket *ticket;
    struct sharers sharers;
    struct manifest_buffer pending;
    bool was_written; /* a close must not end a manifest that comes by ioctl alone */
    char *cause;
};

int prefetch_session_create(struct prefetcher *prefetcher, const struct request_ctx *ctx,
                            struct prefetch_session **session)
{
    AUTO(free) struct prefetch_session *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    created->pending.charge.account = ctx->account;
    pthread_mutex_init(&created->mutex, NULL);
    sharers_start(&created->sharers);
    TRY(prefetch_ticket_create(prefetcher, &created->ticket));
    *session = TAKE(created);
    return 0;
}

void prefetch_session_free(struct prefetch_session *session)
{
    prefetch_ticket_drop(session->ticket);
    manifest_buffer_release(&session->pending);
    sharers_end(&session->sharers);
    free(session->cause);
    free(session);
}

static int note_writer(struct prefetch_session *session, bool is_start,
                       const struct request_ctx *ctx)
{
    return sharers_write(&session->sharers, ctx->process, is_start, session->pending.written > 0);
}

int prefetch_session_write(struct prefetch_session *session, struct slice data,
                           const struct request_ctx *ctx)
{
    LOCKED_INTERRUPTIBLY(&session->mutex);
    TRY(note_writer(session, false, ctx));
    session->was_written = true;
    return manifest_buffer_add(&session->pending, data);
}

static int queue_manifest(struct prefetch_session *session, struct dataset *dataset,
                          const struct request_ctx *ctx, struct error *error)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    struct prefetch_list *list = NULL;
    TRY(sharers_check_writes(&session->sharers, ctx->process, error));
    TRY(manifest_buffer_parse(&session->pending, &manifest, error));
    TRY(prefetch_list_from_manifest(dataset, &manifest, ctx, &list, error));
    return prefetch_ticket_queue(session->ticket, list, ctx, error);
}

static void set_cause(struct prefetch_session *session, int result, const struct error *error)
{
    free(session->cause);
    session->cause = result < 0 ? strdup(error->message) : NULL;
}

static int end_manifest(struct prefetch_session *session, struct dataset *dataset,
                        const struct request_ctx *ctx)
{
    struct request_ctx own = *ctx;
    own.context = "prefetch";
    struct error error;
    int result = queue_manifest(session, dataset, &own, &error);
    manifest_buffer_clear(&session->pending);
    session->was_written = false;
    set_cause(session, result, &error);
    return result < 0 ? error_log_failure(&own, result, &error) : 0;
}

static int end_written(struct prefetch_session *session, struct dataset *dataset, bool is_close,
                       const struct request_ctx *ctx)
{
    LOCKED_INTERRUPTIBLY(&session->mutex);
    /* A child closes what it inherited, perhaps in the middle of its parent's line. */
    bool is_anothers = is_close && !sharers_is_writer(&session->sharers, ctx->process);
    if (session->was_written && !is_anothers)
        return end_manifest(session, dataset, ctx);
    struct error error;
    int result = sharers_check_writes(&session->sharers, ctx->process, &error);
    if (result == 0)
        return 0;
    set_cause(session, result, &error);
    return error_log_failure(ctx, result, &error);
}

int prefetch_session_end(struct prefetch_session *session, struct dataset *dataset, bool waits,
                         const struct request_ctx *ctx)
{
    int result = end_written(session, dataset, !waits, ctx);
    if (!waits)
        sharers_note_close(&session->sharers, ctx->process);
    if (!waits || result < 0)
        return result;
    struct error error;
    result = prefetch_ticket_wait(session->ticket, &error);
    if (result == 0 || result == -EINTR)
        return result;
    LOCKED_INTERRUPTIBLY(&session->mutex);
    set_cause(session, result, &error);
    return result;
}

int prefetch_session_ioctl(struct prefetch_session *session, struct dataset *dataset,
                           unsigned command, void *data, const struct request_ctx *ctx)
{
    LOCKED_INTERRUPTIBLY(&session->mutex);
    if (command != BATCHFS_SEND)
        return command == BATCHFS_GET_FAILURE ? error_log_describe(session->cause, data) : -ENOTTY;
    const struct batchfs_send *chunk = data;
    TRY(manifest_buffer_check_chunk(chunk));
    TRY(note_writer(session, chunk->flags & BATCHFS_SEND_START, ctx));
    TRY(manifest_buffer_add_chunk(&session->pending, chunk));
    return chunk->flags & BATCHFS_SEND_END ? end_manifest(session, dataset, ctx) : 0;
}
