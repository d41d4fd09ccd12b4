/* Any HTTP server that gives ranges. It can be neither listed nor written. */
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "backend/query.h"
#include "backend/remote.h"
#include "httpc/endpoint.h"
#include "httpc/url.h"

static char *basic_authorization(struct slice login)
{
    static const char scheme[] = "Basic ";
    AUTO(free) char *user = url_decoded_copy(slice_split(&login, ':'));
    AUTO(free) char *password = url_decoded_copy(login);
    AUTO(free) char *both = NULL;
    int size = user && password ? asprintf(&both, "%s:%s", user, password) : -1;
    char *value = size < 0 ? NULL : malloc(sizeof(scheme) + ((size_t)size + 2) / 3 * 4);
    if (value)
        EVP_EncodeBlock((unsigned char *)stpcpy(value, scheme), (unsigned char *)both, size);
    return value;
}

static char *identity_of(const char *url, uint64_t query)
{
    char *identity = NULL;
    if (query == 0)
        return strdup(url);
    return asprintf(&identity, "%s?%016" PRIx64, url, query) < 0 ? NULL : identity;
}

static int set_endpoint(struct source *source, const struct url_parts *url)
{
    /* What was typed with a space or an accent in it goes out encoded. */
    AUTO(buffer_release) struct buffer root = {0};
    for (const char *byte = source->root; *byte; byte++)
        TRY(*byte > ' ' ? buffer_append(&root, byte, 1)
                        : url_append_encoded(&root, (char[]){*byte, '\0'}, false));
    TRY(url_finish(&root, NULL));

    AUTO(free) char *authorization = url->login.data ? basic_authorization(url->login) : NULL;
    AUTO(free) char *query = url->query.data ? strndup(url->query.data, url->query.size) : NULL;
    source->query_identity = query_identity(url->query);
    source->identity = identity_of(root.data, source->query_identity);
    if (!source->identity || (url->login.data && !authorization) || (url->query.data && !query))
        return -ENOMEM;
    return http_endpoint_create(
        &(struct http_address){.url = root.data, .query = query, .token = authorization},
        &source->endpoint);
}

static int web_connect(struct source *source, const struct url_parts *url, struct error *error)
{
    return set_endpoint(source, url) < 0 ? error_no_memory(error) : 0;
}

const struct backend web_backend = {
    .is_remote = true,
    .open = remote_open,
    .close = remote_close,
    .exists = remote_exists,
    .walk = remote_walk,
    .connect = web_connect,
};
