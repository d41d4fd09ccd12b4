/* The processes that share their caches: who they are, who is answering, and who owns what. In the
 * background it resolves their names again, and probes those that have failed, so that no read
 * waits to find out. Any thread may call these. */
#pragma once

#include "cluster/cluster_options.h"
#include "httpc/endpoint.h"

#define PEER_HEALTH_PATH "v1/health"
#define PEER_RANGES_PATH "v1/peer/ranges"
#define PEER_PARTS_PATH "v1/peer/parts"

struct peers;

/* It lasts as long as `peers`. */
struct peer;

int peers_start(const struct cluster_options *options, struct peers **peers, struct error *error);

/* Cancels the requests to them. */
void peers_stop(struct peers *peers);
void peers_free(struct peers *peers);

/* Among how many the data is shared out if this process is one of them, and otherwise 0. */
unsigned peers_sharing(struct peers *peers);

/* By rendezvous hashing, among those that are answering. NULL: this process, or nobody. */
struct peer *peers_owner(struct peers *peers, uint64_t placement);

/* A request to fill in, and the means to start it. */
struct request peers_request(const struct peers *peers, const struct peer *peer, const char *path);
void peers_send(struct peers *peers, struct request *request);

/* With a cause, the peer is skipped until it recovers. NULL says that it answered well. */
void peers_report(struct peers *peers, struct peer *peer, const char *cause);
