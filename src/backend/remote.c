/* Works out what a URL names. */
#include <ctype.h>
#include <stdio.h>

#include "backend/braces.h"
#include "backend/kinds.h"
#include "backend/s3.h"
#include "base/clock.h"
#include "base/hash.h"
#include "httpc/url.h"

struct address {
    bool is_s3;
    struct url_parts parts; /* for S3, the host is the bucket */
};

bool remote_is_url(const char *location)
{
    const char *end = location;
    while (isalnum((unsigned char)*end) || *end == '+')
        end++;
    return end > location && strncmp(end, "://", 3) == 0 && access(location, F_OK) < 0;
}

static char *copy_part(struct slice text, bool decodes)
{
    char *copy = text.data ? strndup(text.data, text.size) : NULL;
    if (copy && decodes && !url_decode(copy, URL_LENIENT))
        *copy = '\0';
    return copy;
}

static int make_http_endpoint(const struct url_parts *parts, const char *url,
                              struct endpoint **endpoint)
{
    struct slice password = parts->login;
    AUTO(free) char *user = password.data ? copy_part(slice_split(&password, ':'), true) : NULL;
    AUTO(free) char *secret = copy_part(password, true);
    AUTO(free) char *query = copy_part(parts->query, false);

    /* What was typed with a space or an accent in it goes out encoded. */
    AUTO(buffer_release) struct buffer encoded = {0};
    for (const char *byte = url; *byte; byte++)
        TRY(*byte > ' ' ? buffer_append(&encoded, byte, 1)
                        : url_append_encoded(&encoded, (char[]){*byte, '\0'}, false));
    TRY(url_finish(&encoded, NULL));
    return http_endpoint_create(
        &(struct http_address){
            .url = encoded.data, .user = user, .password = secret, .query = query},
        endpoint);
}

/* The first `root_size` bytes of the path become the root, and the rest the pattern. */
static int set_root(const struct address *address, size_t root_size, struct remote_ctx *network,
                    struct source *source, struct error *error)
{
    const struct url_parts *parts = &address->parts;
    struct slice root = slice_first(parts->path, root_size);
    root.size -= slice_ends_with_any_case(root, "/");
    endpoint_free(TAKE(source->endpoint));
    free(TAKE(source->root));
    free(source->pattern);
    AUTO(free) char *prefix = NULL;
    if (!(source->pattern = copy_part(slice_after(parts->path, root_size), !address->is_s3)) ||
        asprintf(&prefix, "%.*s%s", SLICE_ARG(root), root.size > 0 ? "/" : "") < 0 ||
        asprintf(&source->root, "%.*s%.*s%s%.*s", SLICE_ARG(parts->scheme), SLICE_ARG(parts->host),
                 root.size > 0 ? "/" : "", SLICE_ARG(root)) < 0)
        return error_no_memory(error);
    if (address->is_s3)
        return s3_endpoint_create(network, parts->host, slice_of(prefix), &source->endpoint, error);
    return make_http_endpoint(parts, source->root, &source->endpoint) < 0 ? error_no_memory(error)
                                                                          : 0;
}

static int stop_at_first(void *context, const struct s3_object *object)
{
    (void)context;
    (void)object;
    return 1;
}

static bool has_suffix(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && isalpha((unsigned char)dot[1]);
}

/* Returns 1 if the pattern is one object, and 0 if it is a directory. */
static int names_object(struct source *source, struct error *error)
{
    AUTO(request_release)
    struct request probe = source_request(source, REQUEST_PROBE, source->pattern);
    probe.most_tries = SOURCE_FIRST_TRIES;
    int result = request_run(source->executor, &probe);
    if (result == -EHOSTDOWN) {
        source->outage = TAKE(probe.cause);
        source->outage_ms = clock_ms();
        return has_suffix(source->pattern);
    }
    if (probe.is_page && !source->endpoint->is_s3)
        return 0;
    /* A key that is missing is refused, too, to whoever may not list the bucket. */
    if (result == -ENOENT ||
        (result == -EACCES && (source->endpoint->is_s3 || !has_suffix(source->pattern))))
        return 0;
    if (result < 0)
        return error_set(error, result, "%s", request_cause(&probe));
    if (!source->endpoint->is_s3 || has_suffix(source->pattern))
        return 1;
    AUTO(free) char *prefix = NULL;
    if (asprintf(&prefix, "%s/", source->pattern) < 0)
        return error_no_memory(error);
    return s3_list(source->executor, source->endpoint, prefix, 1, stop_at_first, NULL, error) != 1;
}

static int classify(const struct address *address, struct remote_ctx *network,
                    struct source *source, struct error *error)
{
    struct slice path = address->parts.path;
    AUTO(free) char *terminated = copy_part(path, false);
    if (!terminated)
        return error_no_memory(error);
    const char *brace = braces_find(terminated);
    const char *slash = memrchr(terminated, '/', brace ? (size_t)(brace - terminated) : path.size);
    TRY(set_root(address, slash ? (size_t)(slash + 1 - terminated) : 0, network, source, error));
    source->kind = brace ? SOURCE_PATTERN : SOURCE_DIRECTORY;
    if (brace || !*source->pattern)
        return 0;
    int is_object = names_object(source, error);
    TRY(is_object);
    source->kind = is_object ? SOURCE_FILE : SOURCE_DIRECTORY;
    return is_object ? 0 : set_root(address, path.size, network, source, error);
}

static int parse_address(const char *location, struct address *address, struct error *error)
{
    struct slice rest = slice_of(location);
    struct url_parts *parts = &address->parts;
    address->is_s3 = slice_skip(&rest, "s3://");
    if (address->is_s3) {
        *parts = (struct url_parts){.scheme = slice_of("s3://"), .host = slice_split(&rest, '/')};
        parts->path = rest;
    } else if (!url_split(location, parts)) {
        return error_set(error, -ENOTSUP,
                         "%.*s://...: only s3://, http:// and https:// are supported, with a host",
                         (int)strcspn(location, ":"), location);
    }
    if (parts->path.size > PATH_LIMIT)
        return error_system(error, -ENAMETOOLONG, "%.*s", SLICE_ARG(parts->host));
    return 0;
}

int remote_locate(const char *location, struct remote_ctx *network, struct source *source,
                  struct error *error)
{
    struct address address;
    TRY(parse_address(location, &address, error));
    TRY(remote_ctx_start(network, error));
    source->executor = http_client_executor(network->http);
    int result = classify(&address, network, source, error);
    const struct url_parts *parts = &address.parts;
    if (result < 0)
        return error_wrap(error, result, "%.*s%.*s/%.*s", SLICE_ARG(parts->scheme),
                          SLICE_ARG(parts->host), SLICE_ARG(parts->path));
    source->identity = source->endpoint->identity;
    return 0;
}

uint64_t source_inode_id(const struct source *source, const char *path, uint64_t stamp)
{
    uint64_t place = hash_bytes(source->identity, strlen(source->identity));
    return hash_chain(place, path, strlen(path)) << 32 | (uint32_t)stamp;
}

const char *source_recent_outage(const struct source *source)
{
    const int64_t recent_ms = 1000;
    return source->outage && clock_ms() - source->outage_ms < recent_ms ? source->outage : NULL;
}
