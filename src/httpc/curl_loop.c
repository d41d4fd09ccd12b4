#include "httpc/curl_loop.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/number.h"

struct transfers {
    CURLM *multi;
    int epoll_fd;
    int wake_fd;
    int64_t timer_us; /* when libcurl wants a call, or INT64_MAX */
    LIST_HEAD(, attempt) spare;
};

static int on_socket(CURL *transfer, curl_socket_t fd, int wanted, void *context, void *unused)
{
    (void)transfer;
    (void)unused;
    const struct transfers *transfers = context;
    struct epoll_event event = {
        .events = (wanted & CURL_POLL_IN ? EPOLLIN : 0) | (wanted & CURL_POLL_OUT ? EPOLLOUT : 0),
        .data.fd = fd,
    };
    if (wanted == CURL_POLL_REMOVE)
        epoll_ctl(transfers->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    else if (epoll_ctl(transfers->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
        epoll_ctl(transfers->epoll_fd, EPOLL_CTL_MOD, fd, &event);
    return 0;
}

static int on_timer(CURLM *multi, long wait_ms, void *context)
{
    (void)multi;
    ((struct transfers *)context)->timer_us = wait_ms < 0 ? INT64_MAX : clock_us() + wait_ms * 1000;
    return 0;
}

static void start_libcurl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

int transfers_create(unsigned kept_connections, struct transfers **transfers)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    struct transfers *created = malloc(sizeof(*created));
    if (!created)
        return -ENOMEM;
    *created = (struct transfers){
        .multi = curl_multi_init(),
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .timer_us = INT64_MAX,
    };
    struct epoll_event event = {.events = EPOLLIN, .data.fd = created->wake_fd};
    if (!created->multi ||
        epoll_ctl(created->epoll_fd, EPOLL_CTL_ADD, created->wake_fd, &event) < 0) {
        transfers_free(created);
        return -EMFILE;
    }
    curl_multi_setopt(created->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(created->multi, CURLMOPT_SOCKETDATA, created);
    curl_multi_setopt(created->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(created->multi, CURLMOPT_TIMERDATA, created);
    curl_multi_setopt(created->multi, CURLMOPT_MAXCONNECTS, (long)kept_connections);
    *transfers = created;
    return 0;
}

void transfers_free(struct transfers *transfers)
{
    if (!transfers)
        return;
    for (struct attempt *attempt = LIST_FIRST(&transfers->spare), *next; attempt; attempt = next) {
        next = LIST_NEXT(attempt, link);
        attempt_free(attempt);
    }
    curl_multi_cleanup(transfers->multi);
    cleanup_close(&transfers->epoll_fd);
    cleanup_close(&transfers->wake_fd);
    free(transfers);
}

static void put_by(struct transfers *transfers, struct attempt *attempt)
{
    attempt_clear(attempt);
    LIST_INSERT_HEAD(&transfers->spare, attempt, link);
}

int transfers_begin(struct transfers *transfers, struct request *request, const char *ca_file)
{
    struct attempt *attempt = LIST_FIRST(&transfers->spare);
    if (attempt)
        LIST_REMOVE(attempt, link);
    else if (!(attempt = calloc(1, sizeof(*attempt))))
        return -ENOMEM;
    int result = attempt_prepare(attempt, request, ca_file);
    if (result == 0 && curl_multi_add_handle(transfers->multi, attempt->transfer) != CURLM_OK)
        result = -ENOMEM;
    if (result < 0) {
        put_by(transfers, attempt);
        return result;
    }
    LIST_INSERT_HEAD(&request->progress.attempts, attempt, link);
    request->progress.attempt_count++;
    return 0;
}

void transfers_drop(struct transfers *transfers, struct attempt *attempt)
{
    curl_multi_remove_handle(transfers->multi, attempt->transfer);
    LIST_REMOVE(attempt, link);
    attempt->request->progress.attempt_count--;
    put_by(transfers, attempt);
}

void transfers_run(struct transfers *transfers, int longest_ms)
{
    int64_t wait_us = MIN(transfers->timer_us - clock_us(), (int64_t)longest_ms * 1000);
    struct epoll_event events[64];
    int count = epoll_wait(transfers->epoll_fd, events, COUNT_OF(events),
                           wait_us > 0 ? (int)((wait_us + 999) / 1000) : 0);
    int running;
    for (int i = 0; i < count; i++) {
        uint32_t ready = events[i].events;
        eventfd_t wakes;
        if (events[i].data.fd == transfers->wake_fd)
            eventfd_read(transfers->wake_fd, &wakes);
        else
            curl_multi_socket_action(
                transfers->multi, events[i].data.fd,
                (ready & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
                    (ready & EPOLLOUT ? CURL_CSELECT_OUT : 0),
                &running);
    }
    if (clock_us() >= transfers->timer_us) {
        /* libcurl does not repeat a time that it has told once, even if this call is too early. */
        long wait_ms = -1;
        curl_multi_socket_action(transfers->multi, CURL_SOCKET_TIMEOUT, 0, &running);
        curl_multi_timeout(transfers->multi, &wait_ms);
        on_timer(transfers->multi, wait_ms, transfers);
    }
}

void transfers_wake(struct transfers *transfers)
{
    eventfd_write(transfers->wake_fd, 1);
}

struct attempt *transfers_next_ended(struct transfers *transfers, CURLcode *code)
{
    int left;
    const CURLMsg *message = curl_multi_info_read(transfers->multi, &left);
    char *attempt = NULL;
    if (message) {
        *code = message->data.result;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &attempt);
    }
    return (struct attempt *)attempt;
}
