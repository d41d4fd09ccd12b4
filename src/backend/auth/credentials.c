#include "backend/auth/credentials.h"

#include "backend/auth/sigv4.h"
#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/number.h"
#include "base/timer.h"

enum {
    EARLY_SECONDS = 5 * 60,
    SHORTEST_GAP_MS = 200,
    GAP_AFTER_FAILURE_MS = 5000,
};

struct credentials {
    struct remote_options options;
    const struct profile_files *files;
    struct executor *executor;
    bool is_renewable;
    struct timer timer;
    bool was_failing;

    pthread_mutex_t mutex;
    struct keys keys;
    int64_t due_ms;
    int64_t earliest_ms; /* for a renewal that a request asks for */
    /* Renewals are numbered from 1. */
    uint64_t wanted;
    uint64_t begun;
    uint64_t ended;
};

static int fetch_keys(const struct credentials *credentials, struct keys *keys, struct error *error)
{
    const struct remote_options *options = &credentials->options;
    if (!credentials->is_renewable)
        return keys_from_environment(keys, error);
    if (options->role != ROLE_NONE)
        return keys_from_role(options, credentials->executor, keys, error);
    return keys_from_profile(credentials->files, remote_timeout_ms(options), keys, error);
}

static int renew(struct credentials *credentials, struct error *error)
{
    AUTO(keys_release) struct keys keys = {0};
    int result = fetch_keys(credentials, &keys, error);
    LOCKED(&credentials->mutex);
    if (result == 0) {
        struct keys old = credentials->keys;
        credentials->keys = keys;
        keys = old;
    }
    int64_t life_ms = (credentials->keys.expiry - time(NULL)) * 1000;
    int64_t wait_ms = MAX(life_ms / 2, life_ms - EARLY_SECONDS * 1000L);
    wait_ms = MAX(wait_ms, life_ms > 0 ? SHORTEST_GAP_MS : GAP_AFTER_FAILURE_MS);
    credentials->due_ms = credentials->keys.expiry == 0 ? INT64_MAX : clock_ms() + wait_ms;
    credentials->earliest_ms = clock_ms() + SHORTEST_GAP_MS;
    credentials->ended = credentials->begun;
    return result;
}

/* Begins a renewal and returns 0 if one is due. Otherwise it returns how long to wait. */
static int64_t begin_renewal(struct credentials *credentials)
{
    LOCKED(&credentials->mutex);
    bool is_wanted = credentials->wanted > credentials->begun;
    int64_t wait_ms = (is_wanted ? credentials->earliest_ms : credentials->due_ms) - clock_ms();
    if (wait_ms > 0)
        return wait_ms;
    credentials->begun++;
    return 0;
}

static int64_t keep_fresh(void *context)
{
    struct credentials *credentials = context;
    int64_t wait_ms = timer_may_block() < 0 ? SHORTEST_GAP_MS : begin_renewal(credentials);
    if (wait_ms > 0)
        return wait_ms;
    struct error error;
    bool is_failing = renew(credentials, &error) < 0;
    if (is_failing && !credentials->was_failing && !cancel_is_requested())
        log_line("renewing the S3 keys: %s", error.message);
    credentials->was_failing = is_failing;
    return SHORTEST_GAP_MS;
}

DEFINE_CLEANUP(struct credentials, credentials_free)

int credentials_open(const struct remote_options *options, const struct profile_files *files,
                     struct executor *executor, struct credentials **credentials,
                     struct error *error)
{
    AUTO(credentials_free) struct credentials *opened = malloc(sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    *opened = (struct credentials){
        .options = *options,
        .files = files,
        .executor = executor,
        .is_renewable = options->role != ROLE_NONE || options->profile ||
                        !(environment("AWS_ACCESS_KEY_ID") || environment("AWS_SECRET_ACCESS_KEY")),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    TRY(renew(opened, error));
    if (opened->is_renewable && timer_start(&opened->timer, 0, keep_fresh, opened) < 0)
        return error_set(error, -EAGAIN, "cannot start a thread");
    *credentials = TAKE(opened);
    return 0;
}

void credentials_stop_renewing(struct credentials *credentials)
{
    if (credentials)
        timer_stop(&credentials->timer);
}

void credentials_free(struct credentials *credentials)
{
    if (credentials)
        keys_release(&credentials->keys);
    free(credentials);
}

int credentials_sign(struct credentials *credentials, struct request *request,
                     struct transfer *transfer, const char *url, const char *region)
{
    LOCKED(&credentials->mutex);
    if (credentials->ended < request->progress.renewal)
        return -EAGAIN;
    request->progress.signed_after = credentials->ended;
    return sigv4_sign(transfer, url, &credentials->keys, region);
}

bool credentials_renew_for(struct credentials *credentials, struct request *request)
{
    if (!credentials->is_renewable || request->progress.renewal != 0)
        return false;
    LOCKED(&credentials->mutex);
    request->progress.renewal = request->progress.signed_after + 1;
    credentials->wanted = MAX(credentials->wanted, request->progress.renewal);
    timer_expedite(&credentials->timer, 0);
    return true;
}
