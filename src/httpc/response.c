#include "httpc/response.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/number.h"
#include "httpc/endpoint.h"

#define LARGEST_SKIP (64 * MIB)
#define LARGEST_REPLY (256 * MIB)
#define LARGEST_COMPLAINT (16 * KIB)

enum {
    STATUS_PARTIAL = 206
};

static void keep_header(struct response *answer, struct slice line)
{
    const struct {
        const char *name;
        char *value;
    } wanted[] = {
        {"etag", answer->etag},
        {"last-modified", answer->modified},
        {"content-length", answer->length},
        {"content-range", answer->range},
        {"content-encoding", answer->encoding},
        {"content-type", answer->type},
        {"x-amz-bucket-region", answer->region},
    };
    struct slice name = slice_split(&line, ':');
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        if (name.size == strlen(wanted[i].name) && slice_ends_with_any_case(name, wanted[i].name))
            snprintf(wanted[i].value, HEADER_CAPACITY, "%.*s", SLICE_ARG(slice_trim(line)));
    }
}

/* Sets where the body lies, and the object's size, which is -1 if the server does not say. */
static int find_extent(struct response *answer, struct request *request, int64_t *size)
{
    if (answer->status != STATUS_PARTIAL) {
        if (!slice_to_integer(slice_of(answer->length), size))
            *size = -1;
        answer->end = *size < 0 ? UINT64_MAX : (uint64_t)*size;
        return 0;
    }
    struct slice range = slice_of(answer->range);
    int64_t first;
    int64_t last;
    if (!slice_skip(&range, "bytes ") || !slice_to_integer(slice_split(&range, '-'), &first) ||
        !slice_to_integer(slice_split(&range, '/'), &last) || first < 0 || last < first)
        return request_fail(request, -EIO, "the server's Content-Range makes no sense: \"%s\"",
                            answer->range);
    if (!slice_to_integer(range, size))
        *size = -1;
    answer->position = (uint64_t)first;
    answer->end = (uint64_t)last + 1;
    return 0;
}

/* Whether the body is something other than the stored bytes. */
static bool is_encoded(const struct response *answer, const struct request *request)
{
    int64_t length;
    if (!*answer->encoding || strcasecmp(answer->encoding, "identity") == 0)
        return false;
    uint64_t stored =
        answer->status == STATUS_PARTIAL ? answer->end - answer->position : request->expected.size;
    return !request->endpoint->operations->repeats_encoding ||
           !slice_to_integer(slice_of(answer->length), &length) || (uint64_t)length != stored;
}

static int identify(const struct response *answer, struct request *request, int64_t size)
{
    if (!*answer->etag && !*answer->modified)
        return request_fail(request, -EIO,
                            "the server gives neither ETag nor Last-Modified, so a change could "
                            "not be noticed");
    if (size < 0 && request->kind == REQUEST_PROBE)
        return request_fail(request, -EIO, "the server does not say how large it is");
    request->found = validator_of(size < 0 ? request->expected.size : (uint64_t)size,
                                  slice_of(answer->etag), slice_of(answer->modified));
    if (request->expected.stamp != 0 && request->found.stamp != request->expected.stamp)
        return request_fail(request, -ESTALE, "changed since it was indexed");
    /* Retries and hedges must get this version too. */
    request->expected = request->found;
    return 0;
}

static int accept_headers(struct response *answer, struct request *request, uint64_t start)
{
    int64_t size;
    TRY(find_extent(answer, request, &size));
    request->is_page |= strncasecmp(answer->type, "text/html", strlen("text/html")) == 0;
    if (request->kind == REQUEST_PROBE && request->is_page && !*answer->etag && !*answer->modified)
        return request_fail(request, -ENOENT, "the server gives a web page in its place");
    if (is_encoded(answer, request))
        return request_fail(
            request, -EIO,
            "the server adds Content-Encoding: %s, so these are not the stored bytes",
            answer->encoding);
    TRY(identify(answer, request, size));
    request->mtime = MAX(curl_getdate(answer->modified, NULL), 0);
    if (request->kind == REQUEST_PROBE)
        return answer->status == STATUS_PARTIAL ? 0 : RESPONSE_IS_ENOUGH;
    if (answer->status == STATUS_PARTIAL &&
        (answer->position != start || answer->end > request->offset + request->size))
        return request_fail(request, -EIO,
                            "the server answered another range (%s) when asked from byte %" PRIu64,
                            answer->range, start);
    if (answer->status != STATUS_PARTIAL && start > LARGEST_SKIP)
        return request_fail(request, -EIO, "the server ignores Range requests");
    return 0;
}

int response_take_header(struct response *answer, struct request *request, uint64_t start,
                         struct slice line)
{
    line = slice_trim(line);
    if (slice_skip(&line, "HTTP/")) {
        int64_t status = 0;
        slice_split(&line, ' ');
        slice_to_integer(slice_at_most(line, 3), &status);
        buffer_release(&answer->body);
        *answer = (struct response){.status = (int)status};
    } else if (line.size > 0) {
        keep_header(answer, line);
    } else if (response_is_success(answer) && request->kind != REQUEST_WHOLE) {
        return accept_headers(answer, request, start);
    }
    return 0;
}

/* Attempts of one request may overlap, and whichever is ahead supplies the bytes. */
static int pass_on(struct response *answer, struct request *request, struct slice data)
{
    if (data.size > answer->end - answer->position)
        return request_fail(request, -EIO, "the server sent more than the range that it named");
    uint64_t from = request->offset + request->progress.received;
    uint64_t until = MIN(answer->position + data.size, request->offset + request->size);
    if (from < until) {
        request->receive(request, request->progress.received, data.data + (from - answer->position),
                         until - from);
        request->progress.received += until - from;
    }
    answer->position += data.size;
    bool runs_on = answer->end > request->offset + request->size;
    return runs_on && request->progress.received == request->size ? RESPONSE_IS_ENOUGH : 0;
}

int response_take_body(struct response *answer, struct request *request, struct slice data)
{
    if (!response_is_success(answer))
        data = slice_at_most(data, LARGEST_COMPLAINT - answer->body.size);
    else if (request->kind != REQUEST_WHOLE)
        return request->kind == REQUEST_RANGE ? pass_on(answer, request, data) : 0;
    if (answer->body.size + data.size > LARGEST_REPLY)
        return request_fail(request, -EIO, "the server's answer is larger than 256 MiB");
    if (buffer_append(&answer->body, data.data, data.size) < 0)
        return request_fail(request, -ENOMEM, "out of memory");
    return 0;
}

static int judge_status(const struct response *answer, struct request *request)
{
    bool is_pinned = request->kind == REQUEST_RANGE;
    switch (answer->status) {
    case 401:
    case 403:
        return -EACCES;
    case 404:
    case 410:
        return -ENOENT;
    case 412:
    case 416:
        /* An empty object has no first byte to probe. */
        if (request->kind == REQUEST_PROBE && !request->progress.is_empty_object) {
            request->progress.is_empty_object = true;
            return -EAGAIN;
        }
        return is_pinned ? request_fail(request, -ESTALE, "changed since it was indexed") : -EEXIST;
    case 501:
        return -ENOSYS;
    default:
        return answer->status >= 500 || answer->status == 408 || answer->status == 429 ? -EAGAIN
                                                                                       : -EIO;
    }
}

static const char *words_for(int status)
{
    if (status == 401 || status == 403)
        return " (access denied)";
    return status == 404 || status == 410 ? " (not found)" : "";
}

int response_conclude(struct response *answer, struct request *request)
{
    if (!response_is_success(answer)) {
        struct endpoint *endpoint = request->endpoint;
        request_set_cause(request, "HTTP %d%s", answer->status, words_for(answer->status));
        if (endpoint->operations->judge)
            TRY(endpoint->operations->judge(endpoint, request, answer));
        return judge_status(answer, request);
    }
    if (request->kind == REQUEST_RANGE && request->progress.received < request->size)
        return request_fail(request, -EAGAIN, "the server's answer stopped short");
    if (request->kind == REQUEST_WHOLE) {
        request->found = validator_of(answer->body.size, slice_of(answer->etag), slice_of(""));
        request->reply = answer->body;
        answer->body = (struct buffer){0};
    }
    return 0;
}
