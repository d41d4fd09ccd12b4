/* What the sites of one process share: the thread that runs their requests, and the S3 account.
 * Each is made when it is first needed. */
#pragma once

#include "backend/auth/credentials.h"
#include "httpc/http_client.h"

struct network {
    struct remote_options options;
    struct http *http;
    bool has_account;
    struct profile_place profile;
    struct credentials *credentials; /* NULL when anonymous */
    char *endpoint;                  /* with no last slash; NULL for Amazon */
    char *region;
};

/* These take a struct that has only its options. Neither is for several threads at once. */
int network_start(struct network *network, struct error *error);
int network_open_account(struct network *network, struct error *error);

/* Cancels every request. Free the sites afterwards. */
void network_stop(struct network *network);
