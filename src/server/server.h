/* The HTTP service: GetBatch, peers' requests, metrics and health. Each connection has a thread, so
 * a slow client holds up only itself. */
#pragma once

#include "catalog/open_versions.h"

struct server;

/* Checks the options, reads their files and takes the address. Connections are refused until it
 * starts. `client_memory` is the quota of each client address, or 0 for the default. */
int server_open(const struct cluster_options *options, uint64_t client_memory,
                struct server **server, struct error *error);

/* `versions` must outlive it. */
int server_start(struct server *server, struct open_versions *versions, struct error *error);

/* Ends every connection, and waits for their threads. */
void server_free(struct server *server);
DEFINE_CLEANUP(struct server, server_free)

/* With the port that was chosen, if the options gave 0. */
const char *server_address(const struct server *server);
