#include "pack/destination.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"

int destination_open(const char *path, const struct source_set *sources, bool appends,
                     struct destination **destination, struct error *error)
{
    const struct backend *backend = backend_for(path);
    if (!backend || (backend->is_remote && !backend->put))
        return error_set(error, -ENOTSUP, "%.*s://...: a pack goes to a directory or to %s",
                         (int)strcspn(path, ":"), path, backend_schemes(true).text);
    AUTO(destination_close) struct destination *opened = malloc(sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    *opened = (struct destination){.appends = appends, .fd = -1, .lock_fd = -1, .file_lock_fd = -1};
    int result = backend->is_remote ? bucket_claim(path, sources, opened, error)
                                    : directory_claim(path, sources, opened, error);
    if (appends && (result == -ENOTEMPTY || (result == 0 && !opened->is_finished)))
        return error_set(
            error, -ENOENT,
            "%s: holds no finished pack to append to; run `batchfs pack` without --append", path);
    if (result == -ENOTEMPTY)
        return error_set(error, result, "%s: is not empty, and no pack made it", path);
    TRY(result);
    *destination = TAKE(opened);
    return 0;
}

void destination_close(struct destination *destination)
{
    lease_release(destination->lease);
    cleanup_source_set_close(&destination->bucket);
    if (destination->owns_scratch)
        file_remove_tree(destination->scratch);
    cleanup_close(&destination->file_lock_fd);
    cleanup_close(&destination->lock_fd);
    cleanup_close(&destination->fd);
    buffer_release(&destination->shard_sizes);
    free(destination->path);
    free(destination->scratch);
    free(destination);
}

bool destination_holds(struct destination *destination, const char *name, const char *content)
{
    AUTO(buffer_release) struct buffer found = {0};
    return destination->operations->read(destination, name, &found, &(struct error){0}) == 0 &&
           slice_is(buffer_slice(&found), content);
}

int destination_begin(struct destination *destination, const char *recipe, uint64_t state,
                      struct error *error)
{
    if (destination->is_finished) {
        if (destination_holds(destination, PACK_RECIPE, recipe))
            return 0;
        return error_set(error, -EEXIST,
                         "%s: holds a finished pack of other data or options; --append adds to it",
                         destination->path);
    }
    AUTO(free) char *marker = NULL;
    if (asprintf(&marker, "%sstate %016" PRIx64 "\n", recipe, state) < 0)
        return error_no_memory(error);
    bool resumes = destination_holds(destination, PACKING_MARKER, marker);
    return destination->operations->clear(destination, resumes ? NULL : marker, error);
}
