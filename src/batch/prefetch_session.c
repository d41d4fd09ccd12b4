#include "batch/prefetch_session.h"

#include "batch/intake.h"
#include "batch/turn.h"

struct prefetch_session {
    pthread_mutex_t mutex;
    struct prefetch_ticket *ticket;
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
    TRY(prefetch_ticket_create(prefetcher, &created->ticket));
    *session = TAKE(created);
    return 0;
}

void prefetch_session_free(struct prefetch_session *session)
{
    prefetch_ticket_drop(session->ticket);
    intake_release(&session->intake);
    free(session->cause);
    free(session);
}

int prefetch_session_write(struct prefetch_session *session, struct text data)
{
    TAKE_TURN(&session->mutex);
    session->was_written = true;
    return intake_add(&session->intake, data);
}

static int queue_manifest(struct prefetch_session *session, struct dataset *dataset,
                          const struct asker *asker, struct error *error)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    struct wishlist *list = NULL;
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

static int end_written(struct prefetch_session *session, struct dataset *dataset,
                       const struct asker *asker)
{
    TAKE_TURN(&session->mutex);
    return session->was_written ? end_manifest(session, dataset, asker) : 0;
}

int prefetch_session_end(struct prefetch_session *session, struct dataset *dataset, bool waits,
                         const struct asker *asker)
{
    TRY(end_written(session, dataset, asker));
    struct error error;
    int result = waits ? prefetch_ticket_wait(session->ticket, &error) : 0;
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
    TRY(intake_add_piece(&session->intake, piece));
    return piece->flags & BATCHFS_SEND_END ? end_manifest(session, dataset, asker) : 0;
}

int prefetch_session_failure(struct prefetch_session *session, struct batchfs_failure *failure)
{
    TAKE_TURN(&session->mutex);
    return journal_answer(session->cause, failure);
}
