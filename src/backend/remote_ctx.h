/* What remote sources with equal options share: the thread that runs their requests, and an account
 * with each kind of store. Whoever opens sources keeps a list of these, which starts as NULL and is
 * for one thread at a time. */
#pragma once

#include "httpc/http_client.h"

/* The start of a backend's own struct. */
struct store_account {
    const struct backend *backend;
    void (*stop)(
        struct store_account *account); /* it makes no more requests, but still signs them */
    void (*free)(struct store_account *account);
    struct store_account *next;
};

struct remote_ctx {
    struct remote_options options;
    struct http_client *http;
    struct store_account *accounts;
    struct remote_ctx *next;
};

/* Finds the context that has these options, or adds one. Their strings must outlive it. */
int remote_ctx_get(struct remote_ctx **list, const struct remote_options *options,
                   struct remote_ctx **remote_ctx, struct error *error);

/* Cancels every request too. Close the sources afterwards. */
void remote_ctx_free_all(struct remote_ctx *list);
