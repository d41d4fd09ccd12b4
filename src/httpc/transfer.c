#include "httpc/transfer.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/number.h"

enum {
    MOST_REDIRECTS = 5,
    RECEIVE_BUFFER = 256 * 1024,
    HEADERS_ALLOWANCE = 4096,
    /* Less than this is no progress, or a trickle would hold its readers for ever. */
    SMALLEST_MOVE = 16 * 1024,
};

#define SET(attempt, option, value)                                                                \
    (curl_easy_setopt((attempt)->transfer, option, value) == CURLE_OK ? 0 : -ENOMEM)

int attempt_set_url(struct attempt *attempt, const char *url)
{
    return SET(attempt, CURLOPT_URL, url);
}

static int add_line(struct attempt *attempt, const char *line)
{
    if (strpbrk(line, "\r\n"))
        return request_fail(attempt->request, -EINVAL, "a header's value holds a line break");
    struct curl_slist *longer = curl_slist_append(attempt->headers, line);
    if (longer)
        attempt->headers = longer;
    return longer ? 0 : -ENOMEM;
}

int attempt_add_header(struct attempt *attempt, const char *name, const char *value)
{
    AUTO(free) char *line = NULL;
    return asprintf(&line, "%s: %s", name, value) < 0 ? -ENOMEM : add_line(attempt, line);
}

int attempt_connect_to(struct attempt *attempt, const char *host)
{
    char route[HEADER_CAPACITY];
    snprintf(route, sizeof(route), "::%s", host);
    attempt->route = curl_slist_append(NULL, route);
    return attempt->route ? SET(attempt, CURLOPT_CONNECT_TO, attempt->route) : -ENOMEM;
}

static size_t on_header(char *line, size_t unit, size_t count, void *context)
{
    struct attempt *attempt = context;
    if (attempt->answered_us == 0)
        attempt->answered_us = attempt->moved_at_us = clock_us();
    attempt->verdict = answer_take_header(&attempt->answer, attempt->request, attempt->start,
                                          (struct text){line, unit * count});
    return attempt->verdict == 0 ? unit * count : 0;
}

static size_t on_body(char *data, size_t unit, size_t count, void *context)
{
    struct attempt *attempt = context;
    struct request *request = attempt->request;
    uint64_t received = request->progress.received;
    attempt->verdict =
        answer_take_body(&attempt->answer, request, (struct text){data, unit * count});
    attempt->bytes_since_moved += unit * count;
    if (attempt->bytes_since_moved >= SMALLEST_MOVE) {
        attempt->bytes_since_moved = 0;
        attempt->moved_at_us = clock_us();
        if (request->progress.received > received)
            request->progress.moved_at_us = attempt->moved_at_us;
    }
    if (!request->site->is_direct)
        counters_add(COUNTER_SOURCE_BYTES, unit * count);
    return attempt->verdict == 0 ? unit * count : 0;
}

/* libcurl allocates it afresh for each transfer. */
static long receive_buffer_for(const struct request *request)
{
    bool is_small = request->kind != REQUEST_WHOLE && request->size < RECEIVE_BUFFER;
    return is_small ? (long)request->size + HEADERS_ALLOWANCE : RECEIVE_BUFFER;
}

static int set_common_options(struct attempt *attempt, const char *ca_file)
{
    TRY(SET(attempt, CURLOPT_PRIVATE, attempt));
    TRY(SET(attempt, CURLOPT_ERRORBUFFER, attempt->complaint));
    TRY(SET(attempt, CURLOPT_HEADERFUNCTION, on_header));
    TRY(SET(attempt, CURLOPT_HEADERDATA, attempt));
    TRY(SET(attempt, CURLOPT_WRITEFUNCTION, on_body));
    TRY(SET(attempt, CURLOPT_WRITEDATA, attempt));
    TRY(SET(attempt, CURLOPT_NOSIGNAL, 1L));
    TRY(SET(attempt, CURLOPT_PATH_AS_IS, 1L));
    TRY(SET(attempt, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L));
    TRY(SET(attempt, CURLOPT_TCP_KEEPALIVE, 1L));
    TRY(SET(attempt, CURLOPT_USERAGENT, "batchfs/" BATCHFS_VERSION));
    TRY(SET(attempt, CURLOPT_BUFFERSIZE, receive_buffer_for(attempt->request)));
    /* Many connections carry more than one that is multiplexed, and a hedge needs its own. */
    TRY(SET(attempt, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1));
    if (attempt->request->site->is_direct)
        TRY(SET(attempt, CURLOPT_NOPROXY, "*"));
    if (!ca_file)
        return 0;
    TRY(SET(attempt, CURLOPT_CAPATH, NULL));
    return SET(attempt, CURLOPT_CAINFO, ca_file);
}

static int ask_for_range(struct attempt *attempt, const struct request *request)
{
    char text[TAG_CAPACITY + 2];
    if (request->kind == REQUEST_PROBE)
        return request->progress.is_empty_object ? 0 : SET(attempt, CURLOPT_RANGE, "0-0");
    /* Every byte may be here already, from an attempt that has not ended. */
    attempt->start = request->offset + MIN(request->progress.received, request->size - 1);
    snprintf(text, sizeof(text), "%" PRIu64 "-%" PRIu64, attempt->start,
             request->offset + request->size - 1);
    /* Servers give a whole object more cheaply than a range of all of it. */
    if (attempt->start > 0 || request->size != request->expected.size)
        TRY(SET(attempt, CURLOPT_RANGE, text));
    snprintf(text, sizeof(text), "\"%s\"", request->expected.tag);
    return *request->expected.tag ? attempt_add_header(attempt, "If-Match", text) : 0;
}

static int set_method(struct attempt *attempt, const struct request *request)
{
    TRY(SET(attempt, CURLOPT_CUSTOMREQUEST, request->method));
    if (strcmp(request->method, "DELETE") == 0)
        return 0;
    TRY(SET(attempt, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size));
    TRY(SET(attempt, CURLOPT_POSTFIELDS, request->body.size > 0 ? request->body.data : ""));
    TRY(SET(attempt, CURLOPT_EXPECT_100_TIMEOUT_MS, 200L));
    /* A store may compress what it takes for text, and then expand it again for each range. */
    bool is_tar = request->path && text_ends_with_any_case(text_of(request->path), ".tar");
    return attempt_add_header(attempt, "Content-Type",
                              is_tar ? "application/x-tar" : "application/octet-stream");
}

int attempt_prepare(struct attempt *attempt, struct request *request, const char *ca_file)
{
    if (!attempt->transfer && !(attempt->transfer = curl_easy_init()))
        return -ENOMEM;
    attempt->request = request;
    attempt->started_us = attempt->moved_at_us = clock_us();
    TRY(set_common_options(attempt, ca_file));
    if (request->kind != REQUEST_WHOLE)
        TRY(ask_for_range(attempt, request));
    if (request->method)
        TRY(set_method(attempt, request));
    if (request->header && !request->progress.redirect)
        TRY(add_line(attempt, request->header));
    if (request->progress.redirect)
        TRY(attempt_set_url(attempt, request->progress.redirect));
    else
        TRY(request->site->operations->address(request->site, request, attempt));
    return SET(attempt, CURLOPT_HTTPHEADER, attempt->headers);
}

static int follow(struct attempt *attempt, const char *target)
{
    struct request *request = attempt->request;
    const char *current = "";
    curl_easy_getinfo(attempt->transfer, CURLINFO_EFFECTIVE_URL, &current);
    bool is_plain = strncasecmp(target, "http://", 7) == 0;
    if (!is_plain && strncasecmp(target, "https://", 8) != 0)
        return request_fail(request, -EIO, "refused a redirect to something other than HTTP");
    if (is_plain && strncasecmp(current, "https://", 8) == 0)
        return request_fail(request, -EIO, "refused a redirect from https to http");
    if (++request->progress.redirects > MOST_REDIRECTS)
        return request_fail(request, -EIO, "more than %d redirects", MOST_REDIRECTS);
    request->is_page |= target[strcspn(target, "?") - 1] == '/';
    free(request->progress.redirect);
    request->progress.redirect = strdup(target);
    return request->progress.redirect ? ATTEMPT_REDIRECTED : -ENOMEM;
}

static int judge_broken_transfer(struct attempt *attempt, CURLcode code)
{
    struct request *request = attempt->request;
    request_set_cause(request, "%s",
                      *attempt->complaint ? attempt->complaint : curl_easy_strerror(code));
    switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
        return ++request->progress.connect_failures == request->most_tries ? -EHOSTDOWN : -EAGAIN;
    case CURLE_PARTIAL_FILE:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_FAIL_REWIND:
    case CURLE_WEIRD_SERVER_REPLY:
        return -EAGAIN;
    default:
        return -EIO;
    }
}

int attempt_conclude(struct attempt *attempt, CURLcode code)
{
    if (attempt->verdict != 0)
        return MIN(attempt->verdict, 0);
    if (code != CURLE_OK)
        return judge_broken_transfer(attempt, code);
    const char *target = NULL;
    curl_easy_getinfo(attempt->transfer, CURLINFO_REDIRECT_URL, &target);
    int result = answer_conclude(&attempt->answer, attempt->request);
    return result == -EIO && target && !attempt->request->method ? follow(attempt, target) : result;
}

void attempt_watch_upload(struct attempt *attempt, int64_t now_us)
{
    curl_off_t uploaded = 0;
    curl_easy_getinfo(attempt->transfer, CURLINFO_SIZE_UPLOAD_T, &uploaded);
    if (uploaded == attempt->uploaded)
        return;
    attempt->uploaded = uploaded;
    attempt->moved_at_us = now_us;
    /* A body that is sent again and again, and refused each time, gets nowhere. */
    struct progress *progress = &attempt->request->progress;
    if ((uint64_t)uploaded > progress->received) {
        progress->received = (uint64_t)uploaded;
        progress->moved_at_us = now_us;
    }
}

void attempt_clear(struct attempt *attempt)
{
    if (attempt->transfer)
        curl_easy_reset(attempt->transfer);
    curl_slist_free_all(attempt->headers);
    curl_slist_free_all(attempt->route);
    buffer_release(&attempt->answer.body);
    *attempt = (struct attempt){.transfer = attempt->transfer};
}

void attempt_free(struct attempt *attempt)
{
    curl_easy_cleanup(attempt->transfer);
    free(attempt);
}
