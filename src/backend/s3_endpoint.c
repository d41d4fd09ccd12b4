#include <stdio.h>

#include "backend/s3.h"
#include "backend/xml.h"
#include "base/number.h"
#include "httpc/url.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

enum {
    REGION_CAPACITY = 64,
    MOST_RELOCATIONS = 2,
};

struct s3_endpoint {
    struct endpoint base;
    const struct remote_ctx *network;
    char *bucket;
    char *prefix;
    bool is_virtual;
    char region[REGION_CAPACITY]; /* only the requests' thread touches it */
};

bool s3_is_region(const char *name)
{
    size_t size = strlen(name);
    return size > 0 && size < REGION_CAPACITY && strspn(name, NAME_LETTERS) == size;
}

static int append_service(const struct s3_endpoint *endpoint, struct buffer *url)
{
    char amazon[REGION_CAPACITY + 32];
    snprintf(amazon, sizeof(amazon), "https://s3.%s.amazonaws.com%s", endpoint->region,
             strncmp(endpoint->region, "cn-", 3) == 0 ? ".cn" : "");
    const char *service = endpoint->network->endpoint ? endpoint->network->endpoint : amazon;
    if (!endpoint->is_virtual) {
        TRY(buffer_append_string(url, service));
        TRY(buffer_append_string(url, "/"));
        return buffer_append_string(url, endpoint->bucket);
    }
    const char *host = strstr(service, "://") + strlen("://");
    TRY(buffer_append(url, service, (size_t)(host - service)));
    TRY(buffer_append_string(url, endpoint->bucket));
    TRY(buffer_append_string(url, "."));
    return buffer_append_string(url, host);
}

static int s3_address(struct endpoint *base, struct request *request, struct transfer *transfer)
{
    const struct s3_endpoint *endpoint = (struct s3_endpoint *)base;
    AUTO(buffer_release) struct buffer url = {0};
    TRY(append_service(endpoint, &url));
    TRY(buffer_append_string(&url, request->path || endpoint->is_virtual ? "/" : ""));
    if (request->path) {
        TRY(url_append_encoded(&url, endpoint->prefix, true));
        TRY(url_append_encoded(&url, request->path, true));
    }
    TRY(url_finish(&url, request->query));
    TRY(transfer_set_url(transfer, url.data));
    struct credentials *credentials = endpoint->network->credentials;
    return credentials
               ? credentials_sign(credentials, request, transfer, url.data, endpoint->region)
               : 0;
}

static bool is_one_of(const char *code, const char *const *codes)
{
    while (*codes && strcmp(code, *codes) != 0)
        codes++;
    return *codes != NULL;
}

/* Requests that were signed before the region was corrected come here too. */
static bool relocate(struct s3_endpoint *endpoint, struct request *request,
                     const struct response *answer, const char *code)
{
    char region[HEADER_CAPACITY];
    xml_find(buffer_slice(&answer->body), "Region", region, sizeof(region));
    const char *named = *answer->region ? answer->region : region;
    bool is_astray = is_one_of(code, (const char *[]){"PermanentRedirect", "TemporaryRedirect",
                                                      "AuthorizationHeaderMalformed",
                                                      "IllegalLocationConstraintException", NULL});
    if (!s3_is_region(named) || request->progress.relocations == MOST_RELOCATIONS ||
        (!is_astray && (answer->status >= 404 || strcmp(named, endpoint->region) == 0)))
        return false;
    request->progress.relocations++;
    memcpy(endpoint->region, named, strlen(named) + 1);
    return true;
}

static int s3_judge(struct endpoint *base, struct request *request, const struct response *answer)
{
    struct s3_endpoint *endpoint = (struct s3_endpoint *)base;
    struct credentials *credentials = endpoint->network->credentials;
    char code[64];
    char message[HEADER_CAPACITY];
    xml_find(buffer_slice(&answer->body), "Code", code, sizeof(code));
    xml_find(buffer_slice(&answer->body), "Message", message, sizeof(message));
    if (*code)
        request_set_cause(request, "HTTP %d %s%s%s", answer->status, code, *message ? ": " : "",
                          message);

    if (relocate(endpoint, request, answer, code) ||
        is_one_of(code, (const char *[]){"SlowDown", "RequestTimeout", "OperationAborted",
                                         "ConditionalRequestConflict", NULL}))
        return -EAGAIN;
    bool has_bad_keys =
        is_one_of(code, (const char *[]){"ExpiredToken", "InvalidToken", "InvalidTokenId",
                                         "TokenRefreshRequired", "InvalidAccessKeyId",
                                         "SignatureDoesNotMatch", NULL});
    if ((has_bad_keys || answer->status == 401 || answer->status == 403) && credentials &&
        credentials_renew_for(credentials, request))
        return -EAGAIN;
    /* These say nothing about the key that was asked for. */
    bool is_general =
        is_one_of(code, (const char *[]){"NoSuchBucket", "RequestTimeTooSkewed", NULL});
    return has_bad_keys || is_general ? -EIO : 0;
}

static void s3_free(struct endpoint *base)
{
    struct s3_endpoint *endpoint = (struct s3_endpoint *)base;
    free(endpoint->bucket);
    free(endpoint->prefix);
    free(base->identity);
    free(endpoint);
}

int s3_endpoint_create(struct remote_ctx *network, struct slice bucket, struct slice prefix,
                       struct endpoint **endpoint, struct error *error)
{
    static const struct endpoint_operations operations = {s3_address, s3_judge, s3_free};
    struct s3_endpoint *created = calloc(1, sizeof(*created));
    if (!created)
        return error_no_memory(error);
    created->base = (struct endpoint){.operations = &operations, .is_s3 = true};
    AUTO(endpoint_free) struct endpoint *owned = &created->base;
    created->bucket = strndup(bucket.data, bucket.size);
    created->prefix = strndup(prefix.data, prefix.size);
    if (!created->bucket || !created->prefix)
        return error_no_memory(error);
    if (bucket.size == 0 || bucket.data[0] == '.' ||
        strspn(created->bucket, NAME_LETTERS ".") < bucket.size)
        return error_set(error, -EINVAL, "\"%s\" is not a bucket's name", created->bucket);

    TRY(remote_ctx_open_account(network, error));
    enum addressing addressing = network->options.addressing;
    created->network = network;
    created->is_virtual = addressing == ADDRESSING_VIRTUAL ||
                          (addressing == ADDRESSING_AUTO && !network->endpoint &&
                           !strpbrk(created->bucket, "._ABCDEFGHIJKLMNOPQRSTUVWXYZ"));
    snprintf(created->region, sizeof(created->region), "%s", network->region);
    if (asprintf(&owned->identity, "%s/%s/%s", network->endpoint ? network->endpoint : "s3:/",
                 created->bucket, created->prefix) < 0)
        return error_no_memory(error);
    *endpoint = TAKE(owned);
    return 0;
}

const char *s3_endpoint_prefix(const struct endpoint *endpoint)
{
    return ((const struct s3_endpoint *)endpoint)->prefix;
}
