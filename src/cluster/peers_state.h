/* Between peers.c and membership.c. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/timer.h"
#include "cluster/peers.h"
#include "httpc/address.h"
#include "httpc/http_client.h"

enum {
    MOST_PEERS = 4096
};

struct peer {
    struct address_text address;
    uint64_t seed;
    struct endpoint *endpoint;
    bool is_self;
    bool is_listed;
    bool is_down;
    unsigned failures; /* since it last served a read */
    int64_t probe_at_ms;
    size_t entry; /* in the list of names */
    struct peer *older;
};

struct peers {
    char *list;
    char *token;
    bool uses_tls;
    int64_t timeout_ms;
    struct buffer listening; /* union socket_address; only the first is used */
    struct http_client *http;
    struct timer timer;
    int64_t resolve_at_ms;
    atomic_bool stopping;

    pthread_mutex_t mutex;
    size_t count;
    struct peer *known[MOST_PEERS];
    size_t probed_last;
    struct peer *newest; /* of all that were ever known, since a request may still have one */
};

/* Looks the names up, and lists their addresses. A name that does not resolve keeps the addresses
 * that it had, since it may soon. It takes the mutex. */
int peers_resolve(struct peers *peers, bool is_first, struct error *error);

/* Frees every peer that was ever listed. */
void peers_forget_all(struct peers *peers);
