#include "scan/indexer.h"

#include <stdio.h>

#include "base/log.h"
#include "index/store.h"

/* One source has a different tree, and so a different index, for each archive mode. */
static int open_store(const struct source *source, const struct indexer_options *options,
                      struct store **store, struct error *error)
{
    AUTO(free) char *identity = NULL;
    if (asprintf(&identity, "%d:%s", (int)options->archives, source->name) < 0)
        return error_no_memory(error);
    return store_open(options->directory, path_base(text_of(source->name)).data, identity, store,
                      error);
}

static int build_version(const struct source *source, const struct indexer_options *options,
                         struct store *store, uint32_t *version, struct error *error)
{
    AUTO(builder_free) struct builder *builder = NULL;
    struct scan_options scan_options = {options->archives, store->directory};
    TRY(builder_create(store->directory, &builder, error));
    int result = scan_source(source, &scan_options, builder, error);
    if (result == 0)
        result = store_commit(store, builder, version, error);
    log_progress_end();
    return result;
}

int indexer_open(const struct source *source, const struct indexer_options *options,
                 struct index **index, struct error *error)
{
    AUTO(store_close) struct store *store = NULL;
    uint32_t version = 0;
    TRY(open_store(source, options, &store, error));
    TRY(store_newest(store, &version, error));
    if (version == 0) {
        TRY(store_lock(store, error));
        TRY(store_newest(store, &version, error));
    }
    if (version == 0)
        TRY(build_version(source, options, store, &version, error));

    int result = store_open_version(store, version, index, error);
    if (result == -EBADMSG) {
        struct error cause = *error;
        error_write(error, "%s; run `batchfs index` to build it again", cause.message);
    }
    return result;
}

int indexer_update(const struct source *source, const struct indexer_options *options,
                   struct index **index, struct error *error)
{
    AUTO(store_close) struct store *store = NULL;
    uint32_t version = 0;
    TRY(open_store(source, options, &store, error));
    TRY(store_lock(store, error));
    TRY(build_version(source, options, store, &version, error));
    return store_open_version(store, version, index, error);
}
