/* Amazon S3, and the stores that speak its protocol. */
#include <stdio.h>

#include "backend/auth/credentials.h"
#include "backend/remote.h"
#include "backend/xml.h"
#include "base/clock.h"
#include "base/number.h"
#include "httpc/url.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define SMALLEST_PART (16 * MIB)

enum {
    REGION_CAPACITY = 64,
    MOST_RELOCATIONS = 2,
    LARGEST_PAGE = 1000, /* of keys in a listing */
    MOST_PARTS = 10000,
    ID_CAPACITY = 2048,
    ABANDON_TIMEOUT_MS = 2000,
};

struct s3_account {
    struct store_account base;
    const struct remote_options *options;
    struct profile_files profile;
    struct credentials *credentials; /* NULL when anonymous */
    char *service;                   /* its URL, with no last slash; NULL for Amazon */
    char *region;
};

struct s3_endpoint {
    struct endpoint base;
    const struct s3_account *account;
    char *bucket;
    const char *prefix; /* the source's */
    bool is_virtual;
    char region[REGION_CAPACITY]; /* only the requests' thread touches it */
};

static bool is_region(const char *name)
{
    size_t size = strlen(name);
    return size > 0 && size < REGION_CAPACITY && strspn(name, NAME_LETTERS) == size;
}

static const char *first_given(const char *const *choices, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (choices[i])
            return choices[i];
    }
    return NULL;
}

static int set_service(struct s3_account *account, const char *endpoint, struct error *error)
{
    struct url_parts parts;
    if (!url_split(endpoint, &parts) || parts.login.data || parts.query.data)
        return error_set(
            error, -EINVAL,
            "the S3 endpoint must be an http:// or https:// URL, with no login or query");
    struct slice text = slice_trim(slice_of(endpoint));
    while (text.data[text.size - 1] == '/')
        text.size--;
    account->service = strndup(text.data, text.size);
    return account->service ? 0 : error_no_memory(error);
}

static int find_service(struct s3_account *account, struct error *error)
{
    /* A file that cannot be read matters only if the keys are to come from it. */
    AUTO(profile_release) struct profile profile = {0};
    profile_read(&account->profile, &profile, error);
    const char *endpoints[] = {account->options->endpoint, environment("AWS_ENDPOINT_URL_S3"),
                               environment("AWS_ENDPOINT_URL"), profile.settings[SETTING_ENDPOINT]};
    const char *regions[] = {account->options->region, environment("AWS_REGION"),
                             environment("AWS_DEFAULT_REGION"), profile.settings[SETTING_REGION],
                             "us-east-1"};
    const char *region = first_given(regions, COUNT_OF(regions));
    if (!is_region(region))
        return error_set(error, -EINVAL, "region %s: not a region's name", region);
    if (!(account->region = strdup(region)))
        return error_no_memory(error);
    const char *endpoint = first_given(endpoints, COUNT_OF(endpoints));
    return endpoint ? set_service(account, endpoint, error) : 0;
}

static void stop_account(struct store_account *base)
{
    credentials_stop_renewing(((struct s3_account *)base)->credentials);
}

static void free_account(struct store_account *base)
{
    struct s3_account *account = (struct s3_account *)base;
    credentials_free(account->credentials);
    profile_files_release(&account->profile);
    free(account->service);
    free(account->region);
    free(account);
}

static int open_account(struct s3_account *account, struct executor *executor, struct error *error)
{
    if (profile_locate(account->options, &account->profile) < 0)
        return error_no_memory(error);
    TRY(find_service(account, error));
    if (account->options->anonymous)
        return 0;
    return credentials_open(account->options, &account->profile, executor, &account->credentials,
                            error);
}

/* The first source of a context opens the account that they all use. */
static int get_account(const struct source *source, const struct s3_account **account,
                       struct error *error)
{
    struct remote_ctx *shared = source->remote_ctx;
    for (const struct store_account *each = shared->accounts; each; each = each->next) {
        *account = (const struct s3_account *)each;
        if (each->backend == source->backend)
            return 0;
    }
    struct s3_account *added = calloc(1, sizeof(*added));
    if (!added)
        return error_no_memory(error);
    added->base =
        (struct store_account){source->backend, stop_account, free_account, shared->accounts};
    added->options = &shared->options;
    int result = open_account(added, source->executor, error);
    if (result < 0) {
        free_account(&added->base);
        return result;
    }
    shared->accounts = &added->base;
    *account = added;
    return 0;
}

static int append_service(const struct s3_endpoint *endpoint, struct buffer *url)
{
    char amazon[REGION_CAPACITY + 32];
    snprintf(amazon, sizeof(amazon), "https://s3.%s.amazonaws.com%s", endpoint->region,
             strncmp(endpoint->region, "cn-", 3) == 0 ? ".cn" : "");
    const char *service = endpoint->account->service ? endpoint->account->service : amazon;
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
    struct credentials *credentials = endpoint->account->credentials;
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
                     const struct response *response, const char *code)
{
    char region[HEADER_CAPACITY];
    xml_find(buffer_slice(&response->body), "Region", region, sizeof(region));
    const char *named = *response->region ? response->region : region;
    bool is_wrong_region =
        is_one_of(code, (const char *[]){"PermanentRedirect", "TemporaryRedirect",
                                         "AuthorizationHeaderMalformed",
                                         "IllegalLocationConstraintException", NULL});
    if (!is_region(named) || request->progress.relocations == MOST_RELOCATIONS ||
        (!is_wrong_region && (response->status >= 404 || strcmp(named, endpoint->region) == 0)))
        return false;
    request->progress.relocations++;
    memcpy(endpoint->region, named, strlen(named) + 1);
    return true;
}

static int s3_judge(struct endpoint *base, struct request *request, const struct response *response)
{
    struct s3_endpoint *endpoint = (struct s3_endpoint *)base;
    struct credentials *credentials = endpoint->account->credentials;
    char code[64];
    char message[HEADER_CAPACITY];
    xml_find(buffer_slice(&response->body), "Code", code, sizeof(code));
    xml_find(buffer_slice(&response->body), "Message", message, sizeof(message));
    if (*code)
        request_set_cause(request, "HTTP %d %s%s%s", response->status, code, *message ? ": " : "",
                          message);

    if (relocate(endpoint, request, response, code) ||
        is_one_of(code, (const char *[]){"SlowDown", "RequestTimeout", "OperationAborted",
                                         "ConditionalRequestConflict", NULL}))
        return -EAGAIN;
    bool has_bad_keys =
        is_one_of(code, (const char *[]){"ExpiredToken", "InvalidToken", "InvalidTokenId",
                                         "TokenRefreshRequired", "InvalidAccessKeyId",
                                         "SignatureDoesNotMatch", NULL});
    if ((has_bad_keys || response->status == 401 || response->status == 403) && credentials &&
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
    free(endpoint);
}

static int s3_connect(struct source *source, const struct url_parts *url, struct error *error)
{
    static const struct endpoint_operations operations = {
        .address = s3_address, .judge = s3_judge, .free = s3_free, .repeats_encoding = true};
    struct s3_endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return error_no_memory(error);
    endpoint->base.operations = &operations;
    source->endpoint = &endpoint->base;
    endpoint->prefix = source->prefix;
    const char *bucket = endpoint->bucket = strndup(url->host.data, url->host.size);
    if (!bucket)
        return error_no_memory(error);
    if (!*bucket || *bucket == '.' || strspn(bucket, NAME_LETTERS ".") < url->host.size)
        return error_set(error, -EINVAL, "\"%s\" is not a bucket's name", bucket);

    TRY(get_account(source, &endpoint->account, error));
    const char *service = endpoint->account->service;
    enum addressing addressing = endpoint->account->options->addressing;
    endpoint->is_virtual =
        addressing == ADDRESSING_VIRTUAL || (addressing == ADDRESSING_AUTO && !service &&
                                             !strpbrk(bucket, "._ABCDEFGHIJKLMNOPQRSTUVWXYZ"));
    snprintf(endpoint->region, sizeof(endpoint->region), "%s", endpoint->account->region);
    if (asprintf(&source->identity, "%s/%s/%s", service ? service : "s3:/", bucket,
                 source->prefix) < 0)
        return error_no_memory(error);
    return 0;
}

struct s3_lister {
    const struct source *source;
    int (*visit)(void *context, const struct listed_object *object);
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
    struct s3_lister *lister = context;
    lister->is_listing = strcmp(name, "ListBucketResult") == 0;
    if (strcmp(name, "EncodingType") == 0)
        lister->is_encoded = strcmp(text, "url") == 0;
    if (strcmp(name, "IsTruncated") == 0)
        lister->is_truncated = strcmp(text, "true") == 0;
    if (strcmp(name, "NextContinuationToken") != 0 || !*text)
        return 0;
    return replace(&lister->next_token, text);
}

static int visit_object(struct s3_lister *lister)
{
    AUTO(free) char *key = TAKE(lister->key);
    struct slice path = slice_of("");
    if (key && (!lister->is_encoded || url_decode(key, URL_FORM)))
        path = slice_of(key);
    if (!key || lister->size < 0 || !slice_skip(&path, lister->source->prefix) ||
        (lister->size > 0 && !*lister->etag))
        return -EPROTO;
    struct listed_object object = {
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
    struct s3_lister *lister = context;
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

static int write_query(const struct s3_lister *lister, const char *token, const char *prefix,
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
    TRY(url_append_encoded(query, lister->source->prefix, false));
    TRY(url_append_encoded(query, prefix, false));
    return url_finish(query, NULL);
}

static int list_page(struct s3_lister *lister, const char *prefix, unsigned page_size,
                     struct error *error)
{
    AUTO(free) char *token = TAKE(lister->next_token);
    AUTO(buffer_release) struct buffer query = {0};
    if (write_query(lister, token, prefix, page_size, &query) < 0)
        return error_no_memory(error);
    AUTO(request_release)
    struct request request = source_request(lister->source, REQUEST_WHOLE, NULL);
    request.query = query.data;
    if (request_run(lister->source->executor, &request) < 0)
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

static int s3_list(const struct source *source, const char *prefix, unsigned page_size,
                   int (*visit)(void *context, const struct listed_object *object), void *context,
                   struct error *error)
{
    struct s3_lister lister = {.source = source, .visit = visit, .context = context, .size = -1};
    int result;
    do
        result = list_page(&lister, prefix, page_size > 0 ? page_size : LARGEST_PAGE, error);
    while (result == 0 && lister.is_truncated);
    free(lister.next_token);
    free(lister.key);
    return result;
}

/* A large object goes in parts, and a small one in a single request. */
struct s3_upload {
    struct upload base;
    const struct source *source;
    char *path;
    char condition[TAG_CAPACITY + 16]; /* a header for the last request, or empty */
    uint64_t size;
    uint64_t part_size;
    uint64_t written;
    struct buffer part;
    unsigned part_count;
    struct buffer id_query;  /* empty until the first part, and once it is finished */
    struct buffer part_list; /* the parts so far, as the last request lists them */
};

/* A server that has no conditions is asked again without one. */
static int send_request(const struct source *source, struct request *request, struct error *error)
{
    if (request_run(source->executor, request) == -ENOSYS && request->header) {
        request_release(request);
        request->header = NULL;
        request_run(source->executor, request);
    }
    if (request->result == 0)
        return 0;
    return error_set(error, request->result, "%s: writing %s: %s", source->root, request->path,
                     request_cause(request));
}

static struct request request_for(const struct s3_upload *upload, const char *method,
                                  const char *query)
{
    return (struct request){.endpoint = upload->source->endpoint,
                            .path = upload->path,
                            .method = method,
                            .query = query};
}

/* The parts of an unfinished upload are abandoned. */
static void s3_upload_free(struct upload *base)
{
    struct s3_upload *upload = (struct s3_upload *)base;
    if (upload->id_query.size > 0) {
        AUTO(request_release)
        struct request request = request_for(upload, "DELETE", upload->id_query.data);
        request.timeout_ms = ABANDON_TIMEOUT_MS;
        request_run(upload->source->executor, &request);
    }
    buffer_release(&upload->part);
    buffer_release(&upload->id_query);
    buffer_release(&upload->part_list);
    free(upload->path);
    free(upload);
}

static int begin_parts(struct s3_upload *upload, struct error *error)
{
    AUTO(request_release) struct request request = request_for(upload, "POST", "uploads=");
    TRY(send_request(upload->source, &request, error));
    char id[ID_CAPACITY];
    xml_find(buffer_slice(&request.reply), "UploadId", id, sizeof(id));
    if (!*id)
        return error_set(error, -EIO, "%s: writing %s: the server gives no upload id",
                         upload->source->root, upload->path);
    struct buffer *query = &upload->id_query;
    if (buffer_append_string(query, "uploadId=") < 0 || url_append_encoded(query, id, false) < 0 ||
        url_finish(query, NULL) < 0 ||
        buffer_append_string(&upload->part_list, "<CompleteMultipartUpload>") < 0) {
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
    TRY(send_request(upload->source, &request, error));
    upload->part.size = 0;

    char entry[TAG_CAPACITY + 80];
    snprintf(entry, sizeof(entry), "<Part><PartNumber>%u</PartNumber><ETag>\"%s\"</ETag></Part>",
             upload->part_count, request.found.tag);
    return buffer_append_string(&upload->part_list, entry) < 0 ? error_no_memory(error) : 0;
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

static int s3_upload_write(struct upload *base, struct slice data, uint64_t offset,
                           struct error *error)
{
    struct s3_upload *upload = (struct s3_upload *)base;
    TRY(append(upload, NULL, offset - upload->written, error));
    return append(upload, data.data, data.size, error);
}

static int s3_upload_finish(struct upload *base, struct error *error)
{
    struct s3_upload *upload = (struct s3_upload *)base;
    const char *condition = *upload->condition ? upload->condition : NULL;
    TRY(append(upload, NULL, upload->size - upload->written, error));
    if (upload->part_count == 0) {
        AUTO(request_release) struct request whole = request_for(upload, "PUT", NULL);
        whole.header = condition;
        whole.body = buffer_slice(&upload->part);
        return send_request(upload->source, &whole, error);
    }
    TRY(send_part(upload, error));
    if (buffer_append_string(&upload->part_list, "</CompleteMultipartUpload>") < 0)
        return error_no_memory(error);
    AUTO(request_release)
    struct request request = request_for(upload, "POST", upload->id_query.data);
    request.header = condition;
    request.body = buffer_slice(&upload->part_list);
    TRY(send_request(upload->source, &request, error));

    /* This one request can fail with status 200. */
    char etag[HEADER_CAPACITY];
    char message[HEADER_CAPACITY];
    xml_find(buffer_slice(&request.reply), "ETag", etag, sizeof(etag));
    xml_find(buffer_slice(&request.reply), "Message", message, sizeof(message));
    if (!*etag)
        return error_set(error, -EIO, "%s: writing %s: the server did not join its parts: %s",
                         upload->source->root, upload->path, message);
    buffer_release(&upload->id_query);
    return 0;
}

static int s3_put(const struct source *source, const char *path, uint64_t size,
                  const struct validator *replaced, struct upload **upload, struct error *error)
{
    AUTO(free) char *own_path = strdup(path);
    struct s3_upload *created = own_path ? malloc(sizeof(*created)) : NULL;
    if (!created)
        return error_no_memory(error);
    *created = (struct s3_upload){
        .base = {s3_upload_write, s3_upload_finish, s3_upload_free},
        .source = source,
        .path = TAKE(own_path),
        .size = size,
        .part_size = MAX(SMALLEST_PART, round_up(size / MOST_PARTS + 1, MIB)),
    };
    if (replaced && replaced->stamp != 0)
        snprintf(created->condition, sizeof(created->condition), "If-Match: \"%s\"", replaced->tag);
    else if (replaced)
        snprintf(created->condition, sizeof(created->condition), "If-None-Match: *");
    *upload = &created->base;
    return 0;
}

static int s3_remove(const struct source *source, const char *path, struct error *error)
{
    AUTO(request_release) struct request request = source_request(source, REQUEST_WHOLE, path);
    request.method = "DELETE";
    if (request_run(source->executor, &request) == 0 || request.result == -ENOENT)
        return 0;
    return error_set(error, request.result, "deleting %s: %s", path, request_cause(&request));
}

const struct backend s3_backend = {
    .is_remote = true,
    .has_literal_urls = true,
    .open = remote_open,
    .close = remote_close,
    .exists = remote_exists,
    .walk = remote_walk,
    .connect = s3_connect,
    .list = s3_list,
    .put = s3_put,
    .remove = s3_remove,
};
