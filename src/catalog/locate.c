#include "catalog/locate.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"
#include "base/log.h"

/* One source has a different tree, and so different versions, for each archive mode. */
static char *identity_of(enum archive_mode archives, const char *name)
{
    char *identity = NULL;
    return name && asprintf(&identity, "%d:%s", (int)archives, name) >= 0 ? identity : NULL;
}

static int need_index_directory(const struct collection *collection, struct error *error)
{
    return collection->index_directory
               ? 0
               : error_set(error, -ENOENT, "no cache directory for the index: give -o index=DIR");
}

/* Nothing in its name depends on where the source is, so the two can move together. */
int history_published(const struct collection *collection, const struct source *source,
                      enum archive_mode archives, struct store **store, struct error *error)
{
    const char *label = *source->pattern ? path_base(text_of(source->pattern)).data : "index";
    AUTO(free) char *identity = identity_of(archives, source->pattern);
    if (!identity)
        return error_no_memory(error);
    if (source->site) {
        TRY(need_index_directory(collection, error));
        return store_open_remote(source, collection->index_directory, label, identity, store,
                                 error);
    }
    return store_open_local(source, collection->index_directory, label, identity, store, error);
}

static int open_unpublished(const struct collection *collection, const char *label,
                            enum archive_mode archives, const char *name, struct store **store,
                            struct error *error)
{
    TRY(need_index_directory(collection, error));
    AUTO(free) char *identity = identity_of(archives, name);
    return identity ? store_open(collection->index_directory, label, identity, store, error)
                    : error_no_memory(error);
}

static int open_private(const struct collection *collection, const struct source *source,
                        enum archive_mode archives, struct store **store, struct error *error)
{
    AUTO(free)
    char *name = source->site ? file_join(source->identity, source->pattern) : strdup(source->name);
    return open_unpublished(collection, path_base(text_of(source->name)).data, archives, name,
                            store, error);
}

/* The published stores that the options allow. */
struct candidates {
    size_t count;
    struct store *stores[ARCHIVE_MODE_COUNT];
    struct mirror *mirrors[ARCHIVE_MODE_COUNT];
    enum archive_mode modes[ARCHIVE_MODE_COUNT];
};

static void cleanup_close_candidates(struct candidates *candidates)
{
    for (size_t i = 0; i < ARCHIVE_MODE_COUNT; i++)
        store_close(candidates->stores[i]);
}

static int open_candidates(const struct collection *collection, const struct source *source,
                           struct candidates *candidates, struct error *error)
{
    for (enum archive_mode mode = 0; mode < ARCHIVE_MODE_COUNT; mode++) {
        if (collection->options.archives_given && mode != collection->options.archives)
            continue;
        size_t at = candidates->count++;
        TRY(history_published(collection, source, mode, &candidates->stores[at], error));
        candidates->mirrors[at] = candidates->stores[at]->mirror;
        candidates->modes[at] = mode;
    }
    return source->site ? mirror_read_catalogues(candidates->mirrors, candidates->count, error) : 0;
}

/* Leaves `store` NULL if none has a version. */
static int take_published(struct candidates *candidates, struct store **store,
                          enum archive_mode *archives, struct error *error)
{
    for (size_t i = 0; i < candidates->count && !*store; i++) {
        uint32_t newest = 0;
        TRY(store_newest(candidates->stores[i], &newest, error));
        if (newest > 0) {
            *store = TAKE(candidates->stores[i]);
            *archives = candidates->modes[i];
        }
    }
    return 0;
}

static int refuse_unfinished_pack(const struct source *source, struct error *error)
{
    AUTO(request_release)
    struct request probe = source_request(source, REQUEST_PROBE, PACKING_MARKER);
    if (source->site ? request_run(source->runner, &probe) < 0 || probe.is_page
                     : faccessat(source->root_fd, PACKING_MARKER, F_OK, 0) < 0)
        return 0;
    return error_set(error, -EBUSY, "%s: a pack into it has not finished; run `batchfs pack` again",
                     source->root);
}

static int stop_at_first_file(void *context, const struct source_item *item)
{
    *(bool *)context = S_ISREG(item->status.st_mode);
    return *(bool *)context ? -ECANCELED : 0;
}

/* An index from before must not hide that the keys no longer open the source. */
static int confirm_access(const struct source *source, struct error *error)
{
    bool has_file = false;
    int result = source_list(
        source, &(struct source_visitor){.visit = stop_at_first_file, .context = &has_file}, error);
    return has_file ? 0 : result;
}

/* `error` has the outage's cause, and keeps it unless there is an index to go on with. */
static int go_on_offline(const struct collection *collection, const struct source *source,
                         struct candidates *candidates, struct store **store,
                         enum archive_mode *archives, struct error *error)
{
    AUTO(store_close) struct store *found = NULL;
    for (size_t i = 0; i < candidates->count; i++)
        mirror_recall_catalogue(candidates->mirrors[i]);
    TRY(take_published(candidates, &found, archives, error));
    if (!found)
        TRY(open_private(collection, source, *archives, &found, error));
    uint32_t newest = 0;
    TRY(store_newest(found, &newest, error));
    if (newest == 0)
        return -EHOSTDOWN;
    log_line("%s; going on with the index from before, and what is cached", error->message);
    *store = TAKE(found);
    return 0;
}

int history_of_part(const struct collection *collection, size_t part, enum history_use use,
                    struct store **store, enum archive_mode *archives, struct error *error)
{
    const struct source *source = collection->parts[part].source;
    AUTO(close_candidates) struct candidates candidates = {0};
    *store = NULL;
    *archives = collection->options.archives;
    if (!source->site)
        TRY(refuse_unfinished_pack(source, error));
    int result = open_candidates(collection, source, &candidates, error);
    if (result == -EHOSTDOWN && use == HISTORY_READ_EVEN_OFFLINE)
        return go_on_offline(collection, source, &candidates, store, archives, error);
    if (result == -EACCES && source->site &&
        (source->site->is_s3 || source->kind != SOURCE_DIRECTORY))
        result = confirm_access(source, error);
    TRY(result);
    TRY(take_published(&candidates, store, archives, error));
    if (*store)
        return 0;
    /* A remote pack publishes only when it is whole, so a mount of one need not ask. */
    if (source->site)
        TRY(refuse_unfinished_pack(source, error));
    if (use == HISTORY_PUBLISH)
        return history_published(collection, source, *archives, store, error);
    return open_private(collection, source, *archives, store, error);
}

int history_combined(const struct collection *collection, const enum archive_mode *modes,
                     struct store **store, struct error *error)
{
    AUTO(buffer_release) struct buffer names = {0};
    for (size_t part = 0; part < collection->part_count; part++) {
        AUTO(free) char *line = NULL;
        const struct source *source = collection->parts[part].source;
        if (asprintf(&line, "%s/%d/%s%s\n", collection->parts[part].name, (int)modes[part],
                     source->site ? source->identity : "", source->name) < 0 ||
            buffer_append_string(&names, line) < 0)
            return error_no_memory(error);
    }
    if (buffer_append(&names, "", 1) < 0)
        return error_no_memory(error);
    return open_unpublished(collection, "combined", ARCHIVES_DIRS, names.data, store, error);
}

int history_of_collection(const struct collection *collection, struct store **store,
                          struct error *error)
{
    enum archive_mode modes[1 + COLLECTION_EXTRA_LIMIT];
    if (collection->part_count == 1)
        return history_of_part(collection, 0, HISTORY_READ_EVEN_OFFLINE, store, modes, error);
    for (size_t part = 0; part < collection->part_count; part++) {
        AUTO(store_close) struct store *own = NULL;
        TRY(history_of_part(collection, part, HISTORY_READ_EVEN_OFFLINE, &own, &modes[part],
                            error));
    }
    return history_combined(collection, modes, store, error);
}
