#pragma once

#include "server/http_request.h"

struct http_route {
    const char *path;
    const char *methods; /* as the header Allow lists them */
    bool takes_more;     /* after a slash */
    bool is_batch;       /* so it counts against http_batches= */
    size_t body_limit;
    int (*answer)(struct http_request *request, struct error *error);
};

/* NULL when there is none. It takes the route's own path off `path`. */
const struct http_route *routes_find(struct slice *path);

bool routes_allow(const struct http_route *route, const char *method);

unsigned routes_status_for(int failure);

/* Makes the reply an error's, in the shape that AIStore's clients read. */
void routes_describe_failure(unsigned status, const char *message, struct reply *reply);
