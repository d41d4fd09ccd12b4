#include "dataset/history.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"

/* One source has a different tree, and so different versions, for each archive mode. */
static int open_store(const char *parent, const char *label, enum archive_mode archives,
                      const char *name, bool is_published, struct store **store,
                      struct error *error)
{
    if (!parent)
        return error_set(error, -ENOENT, "no cache directory for the index: give -o index=DIR");
    AUTO(free) char *identity = NULL;
    if (asprintf(&identity, "%d:%s", (int)archives, name) < 0)
        return error_no_memory(error);
    return store_open(parent, path_base(text_of(label)).data, identity, is_published, store, error);
}

/* Nothing in its name depends on where the source is, so the two can move together. */
int history_published(const struct source *source, enum archive_mode archives, struct store **store,
                      struct error *error)
{
    AUTO(free) char *parent = file_join(source->reachable_root, RESERVED_NAME);
    if (!parent)
        return error_no_memory(error);
    const char *label = *source->pattern ? source->pattern : "index";
    return open_store(parent, label, archives, source->pattern, true, store, error);
}

/* Leaves `store` NULL if nothing suitable is published. */
static int find_published(const struct collection_options *options, const struct source *source,
                          struct store **store, enum archive_mode *archives, struct error *error)
{
    for (enum archive_mode mode = 0; mode < ARCHIVE_MODE_COUNT; mode++) {
        if (options->archives_given && mode != options->archives)
            continue;
        AUTO(store_close) struct store *candidate = NULL;
        uint32_t newest = 0;
        TRY(history_published(source, mode, &candidate, error));
        TRY(store_newest(candidate, &newest, error));
        if (newest > 0) {
            *store = TAKE(candidate);
            *archives = mode;
            break;
        }
    }
    return 0;
}

int history_of_part(const struct collection *collection, size_t part, bool publish,
                    struct store **store, enum archive_mode *archives, struct error *error)
{
    const struct source *source = collection->parts[part].source;
    if (faccessat(source->root_fd, PACKING_MARKER, F_OK, 0) == 0)
        return error_set(error, -EBUSY,
                         "%s: a pack into it has not finished; run `batchfs pack` again",
                         source->root);
    *store = NULL;
    *archives = collection->options.archives;
    TRY(find_published(&collection->options, source, store, archives, error));
    if (*store)
        return 0;
    if (publish)
        return history_published(source, *archives, store, error);
    return open_store(collection->index_directory, source->name, *archives, source->name, false,
                      store, error);
}

int history_of_collection(const struct collection *collection, struct store **store,
                          struct error *error)
{
    enum archive_mode archives;
    if (collection->part_count == 1)
        return history_of_part(collection, 0, false, store, &archives, error);

    AUTO(buffer_release) struct buffer names = {0};
    for (size_t part = 0; part < collection->part_count; part++) {
        AUTO(store_close) struct store *own = NULL;
        AUTO(free) char *line = NULL;
        TRY(history_of_part(collection, part, false, &own, &archives, error));
        if (asprintf(&line, "%s/%d/%s\n", collection->parts[part].name, (int)archives,
                     collection->parts[part].source->name) < 0 ||
            buffer_append(&names, line, strlen(line)) < 0)
            return error_no_memory(error);
    }
    if (buffer_append(&names, "", 1) < 0)
        return error_no_memory(error);
    return open_store(collection->index_directory, "combined", ARCHIVES_DIRS, names.data, false,
                      store, error);
}
