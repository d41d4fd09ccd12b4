/* A place that requests go to: a prefix in a bucket, or a directory on a web server. Its operations
 * run on the thread that drives the requests, so they must not wait. */
#pragma once

#include "httpc/response.h"

struct attempt;

struct site_operations {
    /* Gives the attempt its URL and credentials, once it has its other headers. Credentials go in
     * headers, since libcurl copies a login into the target of a relative redirect. -EAGAIN asks
     * for another call soon. */
    int (*address)(struct site *site, struct request *request, struct attempt *attempt);
    /* Judges an answer that is no success, setting the cause: -EAGAIN is worth a retry. 0 leaves it
     * to the status alone. May be NULL. */
    int (*judge)(struct site *site, struct request *request, const struct answer *answer);
    void (*free)(struct site *site);
};

struct site {
    const struct site_operations *operations;
    bool is_s3;
    bool is_direct; /* a peer or a service, so never through a proxy, nor counted as the source */
    char *identity; /* tells it from every other site, and holds no secret */
    uint64_t query_identity; /* the part of that which its query gives, or 0 */
};

static inline void site_free(struct site *site)
{
    if (site)
        site->operations->free(site);
}
DEFINE_CLEANUP(struct site, site_free)

/* For `address`. These copy their texts. */
int attempt_set_url(struct attempt *attempt, const char *url);
int attempt_add_header(struct attempt *attempt, const char *name, const char *value);
int attempt_connect_to(struct attempt *attempt, const char *host);

/* `url` has no login or query, and a path follows it after a slash. The others may be NULL. */
struct web_address {
    const char *url;
    const char *user;
    const char *password;
    const char *query;
    const char *token; /* for the Authorization header */
    const char *host;  /* ADDRESS:PORT to connect to, in place of the URL's */
};

int web_site_create(const struct web_address *address, struct site **site);
