#include "session/prefetch_session.h"

#include "session/lock_interruptible.h"
#include "session/manifest_buffer.h"
#include "session/sharers.h"

struct prefetch_session {
    pthread_mutex_t mutex;
    struct prefetch_ticket *ticket;
    struct sharers sharers;
    struct intake intake;
    bool was_written; /* a close must not end a manifest that comes by ioctl alone */
    char *cause;
};

int prefetch_session_create(struct prefetcher *prefetcher, const struct asker *asker,
                            struct prefetch_session **session)
{
    AUTO(free) struct prefetch_session *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    created->intake.charge.account = asker->account;
    pthread_mutex_init(&created->mutex, NULL);
    sharers_start(&created->sharers);
    TRY(prefetch_ticket_create(prefetcher, &created->ticket));
    *session = TAKE(created);
    return 0;
}

void prefetch_session_free(struct prefetch_session *session)
{
    prefetch_ticket_drop(session->ticket);
    intake_release(&session->intake);
    sharers_end(&session->sharers);
    free(session->cause);
    free(session);
}

static int note_writer(struct prefetch_session *session, bool is_start, const struct asker *asker)
{
    return sharers_write(&session->sharers, asker->process, is_start, session->intake.written > 0);
}

int prefetch_session_write(struct prefetch_session *session, struct text data,
                           const struct asker *asker)
{
    TAKE_TURN(&session->mutex);
    TRY(note_writer(session, false, asker));
    session->was_written = true;
    return intake_add(&session->intake, data);
}

static int queue_manifest(struct prefetch_session *session, struct dataset *dataset,
                          const struct asker *asker, struct error *error)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    struct wishlist *list = NULL;
    TRY(sharers_check_writes(&session->sharers, asker->process, error));
    TRY(intake_parse(&session->intake, &manifest, error));
    TRY(wishlist_from_manifest(dataset, &manifest, asker, &list, error));
    return prefetch_ticket_queue(session->ticket, list, asker, error);
}

static void set_cause(struct prefetch_session *session, int result, const struct error *error)
{
    free(session->cause);
    session->cause = result < 0 ? strdup(error->message) : NULL;
}

static int end_manifest(struct prefetch_session *session, struct dataset *dataset,
                        const struct asker *asker)
{
    struct asker own = *asker;
    own.context = "prefetch";
    struct error error;
    int result = queue_manifest(session, dataset, &own, &error);
    intake_clear(&session->intake);
    session->was_written = false;
    set_cause(session, result, &error);
    return result < 0 ? journal_failure(&own, result, &error) : 0;
}

static int end_written(struct prefetch_session *session, struct dataset *dataset, bool is_close,
                       const struct asker *asker)
{
    TAKE_TURN(&session->mutex);
    /* A child closes what it inherited, perhaps in the middle of its parent's line. */
    bool is_anothers = is_close && !sharers_is_writer(&session->sharers, asker->process);
    if (session->was_written && !is_anothers)
        return end_manifest(session, dataset, asker);
    struct error error;
    int result = sharers_check_writes(&session->sharers, asker->process, &error);
    if (result == 0)
        return 0;
    set_cause(session, result, &error);
    return journal_failure(asker, result, &error);
}

int prefetch_session_end(struct prefetch_session *session, struct dataset *dataset, bool waits,
                         const struct asker *asker)
{
    int result = end_written(session, dataset, !waits, asker);
    if (!waits)
        sharers_note_close(&session->sharers, asker->process);
    if (!waits || result < 0)
        return result;
    struct error error;
    result = prefetch_ticket_wait(session->ticket, &error);
    if (result == 0 || result == -EINTR)
        return result;
    TAKE_TURN(&session->mutex);
    set_cause(session, result, &error);
    return result;
}

int prefetch_session_send(struct prefetch_session *session, struct dataset *dataset,
                          const struct batchfs_send *piece, const struct asker *asker)
{
    TRY(intake_check_piece(piece));
    TAKE_TURN(&session->mutex);
    TRY(note_writer(session, piece->flags & BATCHFS_SEND_START, asker));
    TRY(intake_add_piece(&session->intake, piece));
    return piece->flags & BATCHFS_SEND_END ? end_manifest(session, dataset, asker) : 0;
}

int prefetch_session_failure(struct prefetch_session *session, struct batchfs_failure *failure)
{
    TAKE_TURN(&session->mutex);
    return journal_answer(session->cause, failure);
}
