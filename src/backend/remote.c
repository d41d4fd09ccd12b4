/* Works out what a URL names, and lists it. */
#include <ctype.h>
#include <stdio.h>

#include "backend/braces.h"
#include "backend/kinds.h"
#include "backend/s3.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/number.h"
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

#define MOST_PREFETCHED_BYTES (16 * MIB)

enum {
    LINE_LENGTH = 256,
    PROBES_AT_ONCE = 64,
};

struct waiting {
    char *path;
    bool is_directory;
    bool named_outright;
    struct validator validator;
    time_t mtime;
    uint64_t prefetched_bytes;
};

struct lister {
    const struct source *source;
    const struct source_visitor *visitor;
    struct error *error;
    bool visitor_failed;
    uint64_t added_count;
    uint64_t visited_count;
    uint64_t prefetched_bytes;
    struct waiting line[LINE_LENGTH];
    size_t probe_count;
    struct request probes[PROBES_AT_ONCE];
};

static struct source_item item_of(const struct waiting *waiting)
{
    return (struct source_item){
        .path = slice_of(waiting->path),
        .status = {.st_mode = waiting->is_directory ? S_IFDIR | 0755 : S_IFREG | 0644,
                   .st_nlink = 1,
                   .st_size =
                       waiting->is_directory ? DIRECTORY_SIZE : (off_t)waiting->validator.size,
                   .st_mtim.tv_sec = waiting->mtime},
        .stamp = waiting->validator.stamp,
        .tag = waiting->validator.tag,
        .named_outright = waiting->named_outright,
    };
}

static int visit_first(struct lister *lister)
{
    struct waiting *waiting = &lister->line[lister->visited_count++ % LINE_LENGTH];
    struct source_item item = item_of(waiting);
    int result = lister->visitor->visit(lister->visitor->context, &item);
    lister->prefetched_bytes -= waiting->prefetched_bytes;
    lister->visitor_failed = result < 0;
    free(TAKE(waiting->path));
    return result;
}

static int add_to_line(struct lister *lister, struct slice path, struct waiting added)
{
    while (lister->added_count - lister->visited_count == LINE_LENGTH ||
           lister->prefetched_bytes > MOST_PREFETCHED_BYTES)
        TRY(visit_first(lister));
    if (!(added.path = strndup(path.data, path.size)))
        return error_no_memory(lister->error);
    struct waiting *waiting = &lister->line[lister->added_count++ % LINE_LENGTH];
    *waiting = added;
    struct source_item item = item_of(waiting);
    if (lister->visitor->prefetch && !waiting->is_directory)
        waiting->prefetched_bytes = lister->visitor->prefetch(lister->visitor->context, &item);
    lister->prefetched_bytes += waiting->prefetched_bytes;
    return 0;
}

static bool is_reserved(struct slice path)
{
    for (struct slice name; name = slice_split(&path, '/'), path.size > 0;) {
        if (slice_is(name, RESERVED_NAME))
            return true;
    }
    return false;
}

static int add_listed(void *context, const struct s3_object *object)
{
    struct lister *lister = context;
    struct slice path = slice_of(object->path);
    bool is_directory = path.size == 0 || slice_ends_with_any_case(path, "/");
    path.size -= path.size > 0 && is_directory;
    struct path tidied = {0};
    if (path_append_confined(&tidied, path) < 0 || !slice_equal(path_slice(&tidied), path)) {
        if (lister->visitor->prefetch)
            log_line("%s: the key \"%s\" is no path, and is left out", lister->source->root,
                     object->path);
        return 0;
    }
    if (is_reserved(path) || (is_directory && slice_is(path_base(path), RESERVED_NAME)))
        return 0;
    return add_to_line(lister, path,
                       (struct waiting){.is_directory = is_directory,
                                        .validator = object->validator,
                                        .mtime = object->mtime});
}

static int list_prefix(struct lister *lister, const char *directory)
{
    const struct source *source = lister->source;
    AUTO(free) char *prefix = *directory ? file_join(directory, "") : strdup("");
    if (!prefix)
        return error_no_memory(lister->error);
    uint64_t added_before = lister->added_count;
    int result = s3_list(source->executor, source->endpoint, prefix, S3_PAGE_KEYS, add_listed,
                         lister, lister->error);
    if (result == 0 && lister->added_count == added_before &&
        (*directory || *s3_endpoint_prefix(source->endpoint)))
        result = error_set(lister->error, -ENOENT, "no such object, and none under it");
    if (result < 0 && !lister->visitor_failed)
        error_prepend(lister->error, "%s%s%s", source->root, *directory ? "/" : "", directory);
    return result;
}

static int add_probed(struct lister *lister, const struct request *probe)
{
    if (probe->result == -ENOENT && probe->endpoint->is_s3)
        return list_prefix(lister, probe->path);
    if (probe->result < 0)
        return error_set(lister->error, probe->result, "%s/%s: %s", lister->source->root,
                         probe->path, request_cause(probe));
    return add_to_line(
        lister, slice_of(probe->path),
        (struct waiting){.named_outright = true, .validator = probe->found, .mtime = probe->mtime});
}

/* After a failure, `result`, it only tidies up. */
static int run_probes(struct lister *lister, int result)
{
    struct executor *executors[PROBES_AT_ONCE];
    for (size_t i = 0; i < lister->probe_count; i++)
        executors[i] = lister->source->executor;
    if (result == 0)
        request_run_all(executors, lister->probes, lister->probe_count, INT64_MAX);
    for (size_t i = 0; i < lister->probe_count; i++) {
        if (result == 0)
            result = add_probed(lister, &lister->probes[i]);
        free((char *)lister->probes[i].path);
        request_release(&lister->probes[i]);
    }
    lister->probe_count = 0;
    return result;
}

static int add_named(void *context, const char *name)
{
    struct lister *lister = context;
    struct path tidied = {0};
    char *path = path_append_confined(&tidied, slice_of(name)) < 0 ? NULL : strdup(tidied.data);
    if (!path)
        return error_system(lister->error, -ENAMETOOLONG, "%.100s...", name);
    lister->probes[lister->probe_count++] = source_request(lister->source, REQUEST_PROBE, path);
    return lister->probe_count == PROBES_AT_ONCE ? run_probes(lister, 0) : 0;
}

static int add_everything(struct lister *lister)
{
    const struct source *source = lister->source;
    TRY(add_to_line(lister, slice_of(""), (struct waiting){.is_directory = true}));
    if (source->kind == SOURCE_FILE)
        return run_probes(lister, add_named(lister, source->pattern));
    if (source->kind == SOURCE_PATTERN)
        return run_probes(lister, braces_expand(source->pattern, add_named, lister, lister->error));
    if (source->endpoint->is_s3)
        return list_prefix(lister, "");
    return error_set(lister->error, -ENOENT,
                     "%s: no archive or published dataset is found there, and HTTP has no listing; "
                     "name an archive or a brace range",
                     source->name);
}

int remote_list(const struct source *source, const struct source_visitor *visitor,
                struct error *error)
{
    AUTO(free) struct lister *lister = calloc(1, sizeof(*lister));
    if (!lister)
        return error_no_memory(error);
    lister->source = source;
    lister->visitor = visitor;
    lister->error = error;
    int result = add_everything(lister);
    while (result == 0 && lister->visited_count < lister->added_count)
        result = visit_first(lister);
    for (size_t i = 0; i < LINE_LENGTH; i++)
        free(lister->line[i].path);
    return result;
}
