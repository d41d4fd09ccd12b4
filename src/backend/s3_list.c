#include <stdio.h>

#include "backend/s3.h"
#include "backend/xml.h"
#include "base/clock.h"
#include "httpc/url.h"

struct lister {
    const char *endpoint_prefix;
    int (*visit)(void *context, const struct s3_object *object);
    void *context;

    bool is_listing;
    bool is_encoded;
    bool is_truncated;
    char *next_token;

    char *key;
    char etag[HEADER_CAPACITY];
    int64_t size;
    time_t mtime;
};

static int replace(char **kept, const char *text)
{
    free(*kept);
    *kept = strdup(text);
    return *kept ? 0 : -ENOMEM;
}

/* What a page says of itself may come after its keys, so it takes a pass of its own. */
static int note_page_field(void *context, const char *name, char *text)
{
    struct lister *lister = context;
    lister->is_listing = strcmp(name, "ListBucketResult") == 0;
    if (strcmp(name, "EncodingType") == 0)
        lister->is_encoded = strcmp(text, "url") == 0;
    if (strcmp(name, "IsTruncated") == 0)
        lister->is_truncated = strcmp(text, "true") == 0;
    if (strcmp(name, "NextContinuationToken") != 0 || !*text)
        return 0;
    return replace(&lister->next_token, text);
}

static int visit_object(struct lister *lister)
{
    AUTO(free) char *key = TAKE(lister->key);
    struct slice path = slice_of("");
    if (key && (!lister->is_encoded || url_decode(key, URL_FORM)))
        path = slice_of(key);
    if (!key || lister->size < 0 || !slice_skip(&path, lister->endpoint_prefix) ||
        (lister->size > 0 && !*lister->etag))
        return -EPROTO;
    struct s3_object object = {
        .path = path.data,
        .validator = validator_of((uint64_t)lister->size, slice_of(lister->etag), slice_of("")),
        .mtime = lister->mtime,
    };
    lister->size = -1;
    *lister->etag = '\0';
    return lister->visit(lister->context, &object);
}

static int note_object_field(void *context, const char *name, char *text)
{
    struct lister *lister = context;
    if (strcmp(name, "Key") == 0)
        return replace(&lister->key, text);
    if (strcmp(name, "ETag") == 0)
        snprintf(lister->etag, sizeof(lister->etag), "%s", text);
    if (strcmp(name, "Size") == 0 && !slice_to_integer(slice_of(text), &lister->size))
        return -EPROTO;
    if (strcmp(name, "LastModified") == 0 && !clock_parse(text, &lister->mtime))
        return -EPROTO;
    return strcmp(name, "Contents") == 0 ? visit_object(lister) : 0;
}

static int write_query(const struct lister *lister, const char *token, const char *prefix,
                       unsigned page_size, struct buffer *query)
{
    char fixed[80];
    snprintf(fixed, sizeof(fixed), "encoding-type=url&list-type=2&max-keys=%u&prefix=", page_size);
    if (token) {
        TRY(buffer_append_string(query, "continuation-token="));
        TRY(url_append_encoded(query, token, false));
        TRY(buffer_append_string(query, "&"));
    }
    TRY(buffer_append_string(query, fixed));
    TRY(url_append_encoded(query, lister->endpoint_prefix, false));
    TRY(url_append_encoded(query, prefix, false));
    return url_finish(query, NULL);
}

static int list_page(struct lister *lister, struct executor *executor, struct endpoint *endpoint,
                     const char *prefix, unsigned page_size, struct error *error)
{
    AUTO(free) char *token = TAKE(lister->next_token);
    AUTO(buffer_release) struct buffer query = {0};
    if (write_query(lister, token, prefix, page_size, &query) < 0)
        return error_no_memory(error);
    AUTO(request_release) struct request request = {.endpoint = endpoint, .query = query.data};
    if (request_run(executor, &request) < 0)
        return error_set(error, request.result, "listing: %s", request_cause(&request));

    struct slice page = buffer_slice(&request.reply);
    lister->is_truncated = false;
    if (xml_walk(page, note_page_field, lister) < 0 || !lister->is_listing)
        return error_set(error, -EIO, "listing: the server's answer is not an S3 listing");
    if (lister->is_truncated &&
        (!lister->next_token || (token && strcmp(token, lister->next_token) == 0)))
        return error_set(error, -EIO, "listing: the server gives no way on to the next page");
    int result = xml_walk(page, note_object_field, lister);
    return result == -EPROTO ? error_set(error, -EIO, "listing: an entry makes no sense") : result;
}

int s3_list(struct executor *executor, struct endpoint *endpoint, const char *prefix,
            unsigned page_size, int (*visit)(void *context, const struct s3_object *object),
            void *context, struct error *error)
{
    struct lister lister = {.endpoint_prefix = s3_endpoint_prefix(endpoint),
                            .visit = visit,
                            .context = context,
                            .size = -1};
    int result;
    do
        result = list_page(&lister, executor, endpoint, prefix, page_size, error);
    while (result == 0 && lister.is_truncated);
    free(lister.next_token);
    free(lister.key);
    return result;
}
