/* One try at a request: a libcurl transfer. Only the thread that drives the requests calls these.
 */
#pragma once

#include <curl/curl.h>

#include "httpc/endpoint.h"

struct attempt {
    struct request *request;
    CURL *transfer;
    struct curl_slist *headers;
    struct curl_slist *route;
    struct answer answer;
    uint64_t start;
    int verdict; /* why a callback ended the transfer */
    int64_t started_us;
    int64_t answered_us; /* 0 until then */
    int64_t moved_at_us;
    size_t bytes_since_moved;
    curl_off_t uploaded;
    char complaint[CURL_ERROR_SIZE];
    LIST_ENTRY(attempt) link;
};

enum {
    ATTEMPT_REDIRECTED = 1
};

/* Readies a new or cleared attempt. Fails with -EAGAIN if the site cannot address it yet. */
int attempt_prepare(struct attempt *attempt, struct request *request, const char *ca_file);

/* What a transfer's end means for its request: 0, ATTEMPT_REDIRECTED, -EAGAIN for a retry, or a
 * failure. */
int attempt_conclude(struct attempt *attempt, CURLcode code);

/* Counts an upload's progress, of which no callback tells. */
void attempt_watch_upload(struct attempt *attempt, int64_t now_us);

void attempt_clear(struct attempt *attempt);
void attempt_free(struct attempt *attempt);
