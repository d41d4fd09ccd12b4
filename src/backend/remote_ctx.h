/* What the sites of one process share: the thread that runs their requests, and the S3 account.
 * Each is made when it is first needed. */
#pragma once

#include "backend/auth/credentials.h"
#include "httpc/http_client.h"

struct remote_ctx {
    struct remote_options options;
    struct http_client *http;
    bool has_account;
    struct profile_place profile;
    struct credentials *credentials; /* NULL when anonymous */
    char *endpoint;                  /* with no last slash; NULL for Amazon */
    char *region;
};

/* These take a struct that has only its options. Neither is for several threads at once. */
int remote_ctx_start(struct remote_ctx *network, struct error *error);
int remote_ctx_open_account(struct remote_ctx *network, struct error *error);

/* Cancels every request. Free the sites afterwards. */
void remote_ctx_stop(struct remote_ctx *network);
