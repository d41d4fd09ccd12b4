/* Lists a remote source. Items wait in a short line, so that the visitor can start on the next
 * ones. */
#include <stdio.h>

#include "backend/braces.h"
#include "backend/kinds.h"
#include "backend/s3.h"
#include "base/file.h"
#include "base/log.h"
#include "base/number.h"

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
