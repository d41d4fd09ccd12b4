/* One request and its reply, as a route sees them. Routes know nothing of the server's library. */
#pragma once

#include "access/request_ctx.h"
#include "dataset/dataset.h"

enum {
    REPLY_SIZE_UNKNOWN = -1,
    REPLY_BUFFER = 512 * 1024,
};

/* A reply is `text`, or else whatever `read` gives. */
struct reply {
    char type[128];
    struct buffer text;
    int64_t size;
    /* Is called in order, until it gives 0. A failure breaks the connection, so that what was sent
     * cannot pass for the whole. */
    ssize_t (*read)(void *state, char *data, size_t size, uint64_t offset);
    void (*free)(void *state);
    void *state;
};

struct http_request {
    struct dataset *dataset;
    struct slice rest; /* of the path, after the route's own */
    struct slice body;
    struct request_ctx ctx; /* lasts as long as the reply */
    struct reply reply;
};

/* A route's failure becomes a status, with `error` as its message. */
int getbatch_answer(struct http_request *request, struct error *error);
