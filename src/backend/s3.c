/* Amazon S3, and the stores that speak its protocol. */
#include <stdio.h>

#include "backend/s3.h"
#include "backend/xml.h"
#include "base/clock.h"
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

#define SMALLEST_PART (16 * MIB)

enum {
    MOST_PARTS = 10000,
    ID_CAPACITY = 2048,
    ABANDON_TIMEOUT_MS = 2000,
};

struct s3_upload {
    struct executor *executor;
    struct endpoint *endpoint;
    char *path;
    uint64_t size;
    uint64_t part_size;
    uint64_t written;
    struct buffer part;
    unsigned part_count;
    struct buffer id_query; /* empty until the first part, and once it is finished */
    struct buffer receipt;  /* the parts so far, as the last request lists them */
};

static int send_request(struct executor *executor, struct request *request, struct error *error)
{
    if (request_run(executor, request) == -ENOSYS && request->header) {
        request_release(request);
        request->header = NULL;
        request_run(executor, request);
    }
    if (request->result == 0)
        return 0;
    return error_set(error, request->result, "writing %s: %s", request->path,
                     request_cause(request));
}

int s3_put(struct executor *executor, struct endpoint *endpoint, const char *path,
           struct slice content, const char *condition, struct error *error)
{
    AUTO(request_release)
    struct request request = {
        .endpoint = endpoint, .path = path, .method = "PUT", .header = condition, .body = content};
    return send_request(executor, &request, error);
}

int s3_delete(struct executor *executor, struct endpoint *endpoint, const char *path,
              struct error *error)
{
    AUTO(request_release)
    struct request request = {.endpoint = endpoint, .path = path, .method = "DELETE"};
    if (request_run(executor, &request) == 0 || request.result == -ENOENT)
        return 0;
    return error_set(error, request.result, "deleting %s: %s", path, request_cause(&request));
}

int s3_upload_create(struct executor *executor, struct endpoint *endpoint, const char *path,
                     uint64_t size, struct s3_upload **upload, struct error *error)
{
    AUTO(free) char *own_path = strdup(path);
    *upload = own_path ? malloc(sizeof(**upload)) : NULL;
    if (!*upload)
        return error_no_memory(error);
    **upload = (struct s3_upload){
        .executor = executor,
        .endpoint = endpoint,
        .path = TAKE(own_path),
        .size = size,
        .part_size = MAX(SMALLEST_PART, round_up(size / MOST_PARTS + 1, MIB)),
    };
    return 0;
}

static struct request request_for(const struct s3_upload *upload, const char *method,
                                  const char *query)
{
    return (struct request){
        .endpoint = upload->endpoint, .path = upload->path, .method = method, .query = query};
}

void s3_upload_free(struct s3_upload *upload)
{
    if (upload->id_query.size > 0) {
        AUTO(request_release)
        struct request request = request_for(upload, "DELETE", upload->id_query.data);
        request.timeout_ms = ABANDON_TIMEOUT_MS;
        request_run(upload->executor, &request);
    }
    buffer_release(&upload->part);
    buffer_release(&upload->id_query);
    buffer_release(&upload->receipt);
    free(upload->path);
    free(upload);
}

static int begin_parts(struct s3_upload *upload, struct error *error)
{
    AUTO(request_release) struct request request = request_for(upload, "POST", "uploads=");
    TRY(send_request(upload->executor, &request, error));
    char id[ID_CAPACITY];
    xml_find(buffer_slice(&request.reply), "UploadId", id, sizeof(id));
    if (!*id)
        return error_set(error, -EIO, "writing %s: the server gives no upload id", upload->path);
    struct buffer *query = &upload->id_query;
    if (buffer_append_string(query, "uploadId=") < 0 || url_append_encoded(query, id, false) < 0 ||
        url_finish(query, NULL) < 0 ||
        buffer_append_string(&upload->receipt, "<CompleteMultipartUpload>") < 0) {
        buffer_release(query);
        return error_no_memory(error);
    }
    return 0;
}

static int send_part(struct s3_upload *upload, struct error *error)
{
    if (upload->part_count++ == 0)
        TRY(begin_parts(upload, error));
    AUTO(free) char *query = NULL;
    if (asprintf(&query, "partNumber=%u&%s", upload->part_count, upload->id_query.data) < 0)
        return error_no_memory(error);
    AUTO(request_release) struct request request = request_for(upload, "PUT", query);
    request.body = buffer_slice(&upload->part);
    TRY(send_request(upload->executor, &request, error));
    upload->part.size = 0;

    char entry[TAG_CAPACITY + 80];
    snprintf(entry, sizeof(entry), "<Part><PartNumber>%u</PartNumber><ETag>\"%s\"</ETag></Part>",
             upload->part_count, request.found.tag);
    return buffer_append_string(&upload->receipt, entry) < 0 ? error_no_memory(error) : 0;
}

/* NULL gives zeroes. A full part goes only when more follows, so a small object is one request. */
static int append(struct s3_upload *upload, const char *data, uint64_t size, struct error *error)
{
    for (uint64_t done = 0, step; done < size; done += step) {
        if (upload->part.size == upload->part_size)
            TRY(send_part(upload, error));
        step = MIN(size - done, upload->part_size - upload->part.size);
        if ((data ? buffer_append(&upload->part, data + done, step)
                  : buffer_resize(&upload->part, upload->part.size + step)) < 0)
            return error_no_memory(error);
    }
    upload->written += size;
    return 0;
}

int s3_upload_write(struct s3_upload *upload, struct slice data, uint64_t offset,
                    struct error *error)
{
    TRY(append(upload, NULL, offset - upload->written, error));
    return append(upload, data.data, data.size, error);
}

int s3_upload_finish(struct s3_upload *upload, const char *condition, struct error *error)
{
    TRY(append(upload, NULL, upload->size - upload->written, error));
    if (upload->part_count == 0)
        return s3_put(upload->executor, upload->endpoint, upload->path, buffer_slice(&upload->part),
                      condition, error);
    TRY(send_part(upload, error));
    if (buffer_append_string(&upload->receipt, "</CompleteMultipartUpload>") < 0)
        return error_no_memory(error);
    AUTO(request_release)
    struct request request = request_for(upload, "POST", upload->id_query.data);
    request.header = condition;
    request.body = buffer_slice(&upload->receipt);
    TRY(send_request(upload->executor, &request, error));

    /* This one request can fail with status 200. */
    char proof[HEADER_CAPACITY];
    char message[HEADER_CAPACITY];
    xml_find(buffer_slice(&request.reply), "ETag", proof, sizeof(proof));
    xml_find(buffer_slice(&request.reply), "Message", message, sizeof(message));
    if (!*proof)
        return error_set(error, -EIO, "writing %s: the server did not join its parts: %s",
                         upload->path, message);
    buffer_release(&upload->id_query);
    return 0;
}
