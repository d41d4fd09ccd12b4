/* Runs requests to endpoints on threads of its own: the most urgent first, so many at a time,
 * with retries, hedges and redirects. A request fails once it has got nowhere for its timeout. */
#pragma once

#include "httpc/options.h"
#include "httpc/request.h"

struct http_client;

int http_client_start(const struct remote_options *options, struct http_client **http,
                      struct error *error);

/* Cancels what is left, and waits for each `done`. */
void http_client_stop(struct http_client *http);

struct executor *http_client_executor(struct http_client *http);
