/* A request is in one list at a time: a queue, `running`, `paused` or `over`. The thread holds the
 * mutex except while it moves bytes and while it calls `done`, so those callbacks may take locks
 * that are held around the executor's operations. */
#include "httpc/http_client.h"

#include <signal.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/number.h"
#include "base/thread.h"
#include "httpc/curl_loop.h"
#include "httpc/retry_policy.h"

enum {
    TICK_MS = 5,
    IDLE_MS = 60 * 1000,
    MOST_TRANSFERS_AT_ONCE = 3,
    SHORTEST_STALL_US = 5 * 1000 * 1000,
};

struct http_client {
    struct executor base;
    struct remote_options options;
    char *ca_file;
    pthread_t thread;
    struct curl_loop *loop;

    pthread_mutex_t mutex;
    bool stopping;
    bool is_awake; /* it will look at the queues again without being told */
    struct request_list queues[PRIORITY_COUNT];
    struct request_list running;
    struct request_list paused;
    struct request_list over;
    unsigned running_counts[PRIORITY_COUNT];
    struct retry_policy retry_policy;
    int64_t succeeded_at_us;
    int64_t next_tick_us;
};

static struct request_list *list_of(struct http_client *http, const struct request *request)
{
    struct request_list *const lists[] = {[QUEUED] = &http->queues[request->priority],
                                          [RUNNING] = &http->running,
                                          [PAUSED] = &http->paused,
                                          [OVER] = &http->over};
    return lists[request->progress.stage];
}

static void unlink_request(struct http_client *http, struct request *request)
{
    TAILQ_REMOVE(list_of(http, request), request, progress.link);
    http->running_counts[request->priority] -= request->progress.stage == RUNNING;
}

static void link_request(struct http_client *http, struct request *request)
{
    TAILQ_INSERT_TAIL(list_of(http, request), request, progress.link);
    http->running_counts[request->priority] += request->progress.stage == RUNNING;
}

static void move(struct http_client *http, struct request *request, int stage)
{
    while (stage != RUNNING && request->progress.transfer_count > 0)
        curl_loop_drop(http->loop, LIST_FIRST(&request->progress.transfers));
    unlink_request(http, request);
    request->progress.stage = stage;
    link_request(http, request);
}

static void finish(struct http_client *http, struct request *request, int result)
{
    request->result = result;
    free(TAKE(request->progress.redirect));
    if (result == 0)
        http->succeeded_at_us = clock_us();
    else if (request->kind == REQUEST_RANGE && result != -ECANCELED)
        counters_add(COUNTER_SOURCE_ERRORS, 1);
    move(http, request, OVER);
}

static void pause_for(struct http_client *http, struct request *request, int64_t pause_us)
{
    request->progress.due_us = clock_us() + pause_us;
    move(http, request, PAUSED);
}

/* A redirect may have been to a URL that has expired, so a retry starts at the endpoint again. */
static void retry(struct http_client *http, struct request *request)
{
    counters_add(COUNTER_RETRIES, !request->endpoint->is_direct);
    free(TAKE(request->progress.redirect));
    request->progress.redirects = 0;
    pause_for(http, request, retry_policy_pause_us(request->progress.failures++));
}

static int begin_transfer(struct http_client *http, struct request *request)
{
    TRY(curl_loop_begin(http->loop, request, http->ca_file));
    request->progress.due_us = clock_us();
    counters_add(COUNTER_SOURCE_REQUESTS, !request->endpoint->is_direct);
    return 0;
}

static void run(struct http_client *http, struct request *request)
{
    int result = begin_transfer(http, request);
    if (result == -EAGAIN)
        pause_for(http, request, TICK_MS * 1000L);
    else if (result < 0)
        finish(http, request, result);
    else
        move(http, request, RUNNING);
}

static int64_t timeout_us(const struct http_client *http, const struct request *request)
{
    return (request->timeout_ms > 0 ? request->timeout_ms : remote_timeout_ms(&http->options)) *
           1000;
}

static bool has_room(const struct http_client *http, enum priority priority)
{
    unsigned limit = remote_connections(&http->options);
    const unsigned *counts = http->running_counts;
    return counts[PRIORITY_DEMAND] + counts[PRIORITY_AHEAD] + counts[PRIORITY_BACKGROUND] < limit &&
           (priority != PRIORITY_BACKGROUND || counts[priority] < MAX(limit / 2, 1));
}

/* Waiting its turn behind requests that succeed does not count against a request. */
static void run_queued(struct http_client *http)
{
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        for (struct request *request; (request = TAILQ_FIRST(&http->queues[priority]));) {
            if (!has_room(http, priority))
                return;
            request->progress.moved_at_us =
                MAX(request->progress.moved_at_us, http->succeeded_at_us);
            retry_policy_note_request(&http->retry_policy, request->size);
            run(http, request);
        }
    }
}

static void conclude_transfers(struct http_client *http)
{
    CURLcode code;
    for (struct transfer *transfer; (transfer = curl_loop_next_ended(http->loop, &code));) {
        struct request *request = transfer->request;
        int result = transfer_conclude(transfer, code);
        if (result == 0 && !request->method) {
            retry_policy_note_progress(&http->retry_policy, clock_us());
            retry_policy_note_answer(&http->retry_policy, transfer->started_us,
                                     transfer->answered_us);
        }
        curl_loop_drop(http->loop, transfer);
        if (result == TRANSFER_REDIRECTED)
            run(http, request);
        else if (result != -EAGAIN)
            finish(http, request, result);
        else if (request->progress.transfer_count == 0)
            retry(http, request);
    }
}

/* Once one transfer brings new bytes, the others could only bring them again. */
static void drop_losing_transfers(struct http_client *http, struct progress *progress)
{
    if (progress->transfer_count < 2 || progress->moved_at_us <= progress->due_us)
        return;
    struct transfer *leader = LIST_FIRST(&progress->transfers);
    while (leader && leader->moved_at_us != progress->moved_at_us)
        leader = LIST_NEXT(leader, link);
    for (struct transfer *transfer = LIST_FIRST(&progress->transfers), *next; leader && transfer;
         transfer = next) {
        next = LIST_NEXT(transfer, link);
        if (transfer != leader)
            curl_loop_drop(http->loop, transfer);
    }
}

static void check_running(struct http_client *http, struct request *request, int64_t now_us)
{
    struct progress *progress = &request->progress;
    drop_losing_transfers(http, progress);
    int64_t heard_us = progress->due_us;
    for (struct transfer *transfer = LIST_FIRST(&progress->transfers); transfer;
         transfer = LIST_NEXT(transfer, link)) {
        if (request->method)
            transfer_watch_upload(transfer, now_us);
        heard_us = MAX(heard_us, transfer->moved_at_us);
    }
    if (!request->method &&
        now_us - heard_us > MAX(timeout_us(http, request) / 4, SHORTEST_STALL_US)) {
        request_set_cause(request, "the server does not answer");
        retry(http, request);
    } else if (!request->method && !http->options.never_hedges &&
               request->priority != PRIORITY_BACKGROUND &&
               progress->transfer_count < MOST_TRANSFERS_AT_ONCE &&
               retry_policy_grants_hedge(&http->retry_policy, request->size, heard_us, now_us) &&
               begin_transfer(http, request) == 0) {
        counters_add(COUNTER_HEDGES, 1);
    }
}

static void check_request(struct http_client *http, struct request *request, int64_t now_us)
{
    struct progress *progress = &request->progress;
    int64_t since_us =
        MAX(progress->moved_at_us, progress->stage == QUEUED ? http->succeeded_at_us : 0);
    if (http->stopping || progress->is_cancelled) {
        finish(http, request, request_fail(request, -ECANCELED, "cancelled"));
    } else if (now_us - since_us >= timeout_us(http, request)) {
        request_set_cause(request, "timed out after %g s: %s",
                          (double)timeout_us(http, request) / 1e6,
                          request->cause ? request->cause : "the server does not answer");
        finish(http, request, -EHOSTDOWN);
    } else if (progress->stage == RUNNING) {
        check_running(http, request, now_us);
    } else if (progress->stage == PAUSED && now_us >= progress->due_us &&
               has_room(http, request->priority)) {
        run(http, request);
    }
}

static void note_traffic(struct http_client *http)
{
    for (struct request *request = TAILQ_FIRST(&http->running); request;
         request = TAILQ_NEXT(request, progress.link)) {
        for (struct transfer *transfer = LIST_FIRST(&request->progress.transfers); transfer;
             transfer = LIST_NEXT(transfer, link)) {
            if (transfer->answered_us != 0)
                retry_policy_note_progress(&http->retry_policy, transfer->moved_at_us);
        }
    }
}

/* A queue is in order of age, so only its front can have timed out. */
static void check_all(struct http_client *http)
{
    int64_t now_us = clock_us();
    if (now_us < http->next_tick_us && !http->stopping && TAILQ_EMPTY(&http->paused))
        return;
    http->next_tick_us = now_us + TICK_MS * 1000L;
    note_traffic(http);
    struct request_list *const lists[] = {&http->paused, &http->running, &http->queues[0],
                                          &http->queues[1], &http->queues[2]};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (struct request *request = TAILQ_FIRST(lists[i]), *next; request; request = next) {
            next = TAILQ_NEXT(request, progress.link);
            check_request(http, request, now_us);
            if (request->progress.stage == QUEUED)
                break;
        }
    }
}

/* Returns how long the thread may sleep, or -1 when it is to end. */
static int advance(struct http_client *http, struct request_list *over)
{
    LOCKED(&http->mutex);
    conclude_transfers(http);
    check_all(http);
    run_queued(http);
    TAILQ_CONCAT(over, &http->over, progress.link);
    http->is_awake = false;
    if (http->stopping)
        return TAILQ_EMPTY(over) ? -1 : 0;
    return TAILQ_EMPTY(&http->running) && TAILQ_EMPTY(&http->paused) ? IDLE_MS : TICK_MS;
}

static void *drive(void *context)
{
    struct http_client *http = context;
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, NULL);
    for (int sleep_ms = 0; sleep_ms >= 0;) {
        curl_loop_run(http->loop, sleep_ms);
        struct request_list over = TAILQ_HEAD_INITIALIZER(over);
        sleep_ms = advance(http, &over);
        for (struct request *request = TAILQ_FIRST(&over), *next; request; request = next) {
            next = TAILQ_NEXT(request, progress.link);
            request->done(request);
        }
    }
    curl_loop_free(TAKE(http->loop));
    return NULL;
}

static void wake(struct http_client *http)
{
    if (!http->is_awake)
        curl_loop_wake(http->loop);
    http->is_awake = true;
}

static void start_request(struct executor *base, struct request *request)
{
    struct http_client *http = (struct http_client *)base;
    LOCKED(&http->mutex);
    request->progress = (struct progress){.stage = QUEUED, .moved_at_us = clock_us()};
    link_request(http, request);
    wake(http);
}

static void promote_request(struct executor *base, struct request *request)
{
    struct http_client *http = (struct http_client *)base;
    LOCKED(&http->mutex);
    if (request->progress.stage == OVER || request->priority == PRIORITY_DEMAND)
        return;
    unlink_request(http, request);
    request->priority = PRIORITY_DEMAND;
    link_request(http, request);
    if (request->progress.stage == QUEUED) {
        request->progress.moved_at_us = clock_us();
        wake(http);
    }
}

static void cancel_request(struct executor *base, struct request *request)
{
    struct http_client *http = (struct http_client *)base;
    LOCKED(&http->mutex);
    request->progress.is_cancelled = true;
    if (request->progress.stage == QUEUED)
        pause_for(http, request, 0);
    wake(http);
}

static int choose_ca_file(struct http_client *http, struct error *error)
{
    const char *choices[] = {http->options.ca_file, getenv("AWS_CA_BUNDLE"),
                             getenv("SSL_CERT_FILE")};
    for (size_t i = 0; i < COUNT_OF(choices) && !http->ca_file; i++) {
        if (!choices[i] || !*choices[i])
            continue;
        if (choices[i] == http->options.ca_file && access(choices[i], R_OK) < 0)
            return error_system(error, -errno, "ca_file=%s", choices[i]);
        if (!(http->ca_file = file_absolute(choices[i])))
            return error_no_memory(error);
    }
    return 0;
}

int http_client_start(const struct remote_options *options, struct http_client **http,
                      struct error *error)
{
    AUTO(free) struct http_client *started = malloc(sizeof(*started));
    if (!started)
        return error_no_memory(error);
    *started = (struct http_client){
        .base = {start_request, promote_request, cancel_request},
        .options = *options,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++)
        TAILQ_INIT(&started->queues[priority]);
    TAILQ_INIT(&started->running);
    TAILQ_INIT(&started->paused);
    TAILQ_INIT(&started->over);
    TRY(choose_ca_file(started, error));
    int result = curl_loop_create(2 * remote_connections(options), &started->loop);
    if (result == 0)
        result = thread_start(&started->thread, drive, started);
    if (result < 0) {
        curl_loop_free(started->loop);
        free(started->ca_file);
        return error_system(error, result, "starting libcurl");
    }
    *http = TAKE(started);
    return 0;
}

void http_client_stop(struct http_client *http)
{
    if (!http)
        return;
    {
        LOCKED(&http->mutex);
        http->stopping = true;
        wake(http);
    }
    pthread_join(http->thread, NULL);
    free(http->ca_file);
    free(http);
}

struct executor *http_client_executor(struct http_client *http)
{
    return &http->base;
}
