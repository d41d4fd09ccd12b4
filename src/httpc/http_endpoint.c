#include "base/number.h"
#include "httpc/endpoint.h"
#include "httpc/url.h"

struct http_endpoint {
    struct endpoint base;
    char *url;
    char *query;
    char *authorization;
    char *host;
};

static int http_endpoint_address(struct endpoint *base, struct request *request,
                                 struct transfer *transfer)
{
    const struct http_endpoint *endpoint = (struct http_endpoint *)base;
    AUTO(buffer_release) struct buffer url = {0};
    TRY(buffer_append_string(&url, endpoint->url));
    if (request->path) {
        TRY(buffer_append_string(&url, "/"));
        TRY(url_append_encoded(&url, request->path, true));
    }
    TRY(url_finish(&url, endpoint->query));
    if (endpoint->authorization)
        TRY(transfer_add_header(transfer, "Authorization", endpoint->authorization));
    if (endpoint->host)
        TRY(transfer_connect_to(transfer, endpoint->host));
    return transfer_set_url(transfer, url.data);
}

static void http_endpoint_free(struct endpoint *base)
{
    struct http_endpoint *endpoint = (struct http_endpoint *)base;
    free(endpoint->url);
    free(endpoint->query);
    free(endpoint->authorization);
    free(endpoint->host);
    free(endpoint);
}

int http_endpoint_create(const struct http_address *address, struct endpoint **endpoint)
{
    static const struct endpoint_operations operations = {.address = http_endpoint_address,
                                                          .free = http_endpoint_free};
    struct http_endpoint *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    created->base.operations = &operations;
    AUTO(endpoint_free) struct endpoint *owned = &created->base;
    const char *given[] = {address->url, address->query, address->token, address->host};
    char **kept[] = {&created->url, &created->query, &created->authorization, &created->host};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        if (given[i] && !(*kept[i] = strdup(given[i])))
            return -ENOMEM;
    }
    *endpoint = TAKE(owned);
    return 0;
}
