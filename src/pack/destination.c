#include "pack/destination.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"

int destination_open(const char *path, const struct source_set *sources,
                     struct destination **destination, struct error *error)
{
    const struct backend *backend = backend_for(path);
    if (!backend || (backend->is_remote && !backend->put))
        return error_set(error, -ENOTSUP, "%.*s://...: a pack goes to a directory or to %s",
                         (int)strcspn(path, ":"), path, backend_schemes(true).text);
    AUTO(destination_close) struct destination *opened = malloc(sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    *opened = (struct destination){.fd = -1, .lock_fd = -1, .file_lock_fd = -1};
    int result = backend->is_remote ? bucket_claim(path, sources, opened, error)
                                    : directory_claim(path, sources, opened, error);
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

int destination_begin(struct destination *destination, const char *recipe, uint64_t state,
                      struct error *error)
{
    const struct destination_operations *operations = destination->operations;
    if (destination->is_finished) {
        if (operations->holds(destination, PACK_RECIPE, recipe))
            return 0;
        return error_set(error, -EEXIST, "%s: holds a finished pack of other data or options",
                         destination->path);
    }
    AUTO(free) char *marker = NULL;
    if (asprintf(&marker, "%sstate %016" PRIx64 "\n", recipe, state) < 0)
        return error_no_memory(error);
    bool resumes = operations->holds(destination, PACKING_MARKER, marker);
    return operations->clear(destination, resumes ? NULL : marker, error);
}
