/* A prefix in a store as a destination. */
#include <stdio.h>

#include "base/file.h"
#include "pack/destination.h"

enum {
    MOST_SHARDS = 100 * 1000 * 1000,
};

static const struct source *source_of(const struct destination *destination)
{
    return destination->bucket->submounts[0].source;
}

static int put_file(const struct destination *destination, const char *name, const char *content,
                    struct error *error)
{
    TRY(lease_confirm(destination->lease, error));
    return source_put(source_of(destination), name, slice_of(content), NULL, error);
}

static int delete_object(const struct destination *destination, const char *name,
                         struct error *error)
{
    const struct source *source = source_of(destination);
    TRY(lease_confirm(destination->lease, error));
    return source->backend->remove(source, name, error);
}

struct visit {
    struct destination *destination;
    struct error *error;
    uint64_t first_deleted; /* of the shards */
};

static int for_each_object(struct visit *visit, const char *prefix,
                           int (*act)(void *context, const struct listed_object *object))
{
    const struct source *source = source_of(visit->destination);
    int result = source->backend->list(source, prefix, 0, act, visit, visit->error);
    return result < 0 ? error_wrap(visit->error, result, "%s", visit->destination->path) : result;
}

static int read_file(struct destination *destination, const char *name, struct buffer *content,
                     struct error *error)
{
    const struct source *source = source_of(destination);
    AUTO(request_release) struct request request = source_request(source, REQUEST_WHOLE, name);
    if (request_run(source->executor, &request) < 0)
        return error_set(error, request.result, "%s%s: %s", destination->path, name,
                         request_cause(&request));
    return buffer_append(content, request.reply.data, request.reply.size) < 0
               ? error_no_memory(error)
               : 0;
}

static int write_file(struct destination *destination, const char *name, const char *content,
                      struct error *error)
{
    return content ? put_file(destination, name, content, error)
                   : delete_object(destination, name, error);
}

static bool is_of_lease(const struct listed_object *object)
{
    return slice_starts_with(slice_of(object->path),
                             slice_of(RESERVED_NAME "/" LEASE_DIRECTORY "/"));
}

static int delete_unless_marker(void *context, const struct listed_object *object)
{
    const struct visit *visit = context;
    return strcmp(object->path, PACKING_MARKER) == 0 || is_of_lease(object)
               ? 0
               : delete_object(visit->destination, object->path, visit->error);
}

static int delete_or_note_shard(void *context, const struct listed_object *object)
{
    const struct visit *visit = context;
    struct buffer *sizes = &visit->destination->shard_sizes;
    int64_t number = shard_number(slice_of(object->path));
    if (number < 0 || number > MOST_SHARDS)
        return 0;
    if ((uint64_t)number >= visit->first_deleted)
        return delete_object(visit->destination, object->path, visit->error);
    if (buffer_resize(sizes, MAX(sizes->size, ((size_t)number + 1) * sizeof(uint64_t))) < 0)
        return error_no_memory(visit->error);
    ((uint64_t *)sizes->data)[number] = object->validator.size;
    return 0;
}

static int trim_shards(struct destination *destination, uint64_t first, uint64_t *end,
                       struct error *error)
{
    TRY(for_each_object(&(struct visit){destination, error, first}, SHARD_PREFIX,
                        delete_or_note_shard));
    *end = MAX(*end, destination->shard_sizes.size / sizeof(uint64_t));
    return 0;
}

/* Half-deleted shards must not pass for the old recipe's, nor old ones for the new. */
static int clear(struct destination *destination, const char *marker, struct error *error)
{
    struct visit visit = {destination, error, marker ? 0 : UINT64_MAX};
    if (marker)
        TRY(put_file(destination, PACKING_MARKER, "\n", error));
    TRY(for_each_object(&visit, RESERVED_NAME "/", delete_unless_marker));
    TRY(for_each_object(&visit, SHARD_PREFIX, delete_or_note_shard));
    return marker ? put_file(destination, PACKING_MARKER, marker, error) : 0;
}

static int finish(struct destination *destination, const char *recipe, struct error *error)
{
    TRY(put_file(destination, PACK_RECIPE, recipe, error));
    return delete_object(destination, PACKING_MARKER, error);
}

static bool has_shard(const struct destination *destination, const char *name, uint64_t size)
{
    size_t number = (size_t)shard_number(slice_of(name));
    const struct buffer *sizes = &destination->shard_sizes;
    return number < sizes->size / sizeof(size) && ((const uint64_t *)sizes->data)[number] == size;
}

/* A shard never replaces an object. So a writer that has lost the lease cannot spoil another's,
 * however late its request arrives. */
struct shard_object {
    struct upload base;
    const struct destination *destination;
    struct upload *object;
    struct shard_name name;
};

static int write_shard(struct upload *base, struct slice data, uint64_t offset, struct error *error)
{
    struct upload *object = ((struct shard_object *)base)->object;
    return object->write(object, data, offset, error);
}

static int finish_shard(struct upload *base, struct error *error)
{
    const struct shard_object *shard = (struct shard_object *)base;
    TRY(lease_confirm(shard->destination->lease, error));
    int result = shard->object->finish(shard->object, error);
    if (result == -EEXIST)
        TRY(delete_object(shard->destination, shard->name.text, error));
    return result;
}

static void close_shard(struct upload *base)
{
    cleanup_upload_free(&((struct shard_object *)base)->object);
    free(base);
}

static int open_shard(const struct destination *destination, const char *name,
                      const struct shard *shard, struct upload **upload, struct error *error)
{
    const struct source *source = source_of(destination);
    struct shard_object *opened = malloc(sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    *opened = (struct shard_object){.base = {write_shard, finish_shard, close_shard},
                                    .destination = destination};
    snprintf(opened->name.text, sizeof(opened->name.text), "%s", name);
    *upload = &opened->base;
    return source->backend->put(source, name, shard->size, &(struct validator){0}, &opened->object,
                                error);
}

enum {
    SAW_MARKER = 1,
    SAW_OTHER,
};

/* The recipe's name sorts before the marker's, so a listing goes on past it. */
static int stop_at_marker(void *context, const struct listed_object *object)
{
    const struct visit *visit = context;
    visit->destination->is_finished = strcmp(object->path, PACK_RECIPE) == 0;
    return strcmp(object->path, PACKING_MARKER) == 0 ? SAW_MARKER : 0;
}

static int stop_at_any(void *context, const struct listed_object *object)
{
    (void)context;
    return *object->path && !is_of_lease(object) ? SAW_OTHER : 0;
}

/* Another pack may start between the two listings, so its marker is looked for last. */
static int inspect(struct destination *destination, struct error *error)
{
    struct visit visit = {destination, error, UINT64_MAX};
    int other = for_each_object(&visit, "", stop_at_any);
    if (other != SAW_OTHER)
        return other;
    int seen = for_each_object(&visit, PACK_RECIPE, stop_at_marker);
    return seen != 0 || destination->is_finished ? MIN(seen, 0) : -ENOTEMPTY;
}

static int check_outside(const struct destination *destination, const struct source_set *sources,
                         struct error *error)
{
    for (size_t i = 0; i < sources->submount_count; i++) {
        const struct source *source = sources->submounts[i].source;
        if (source_is_remote(source) && source->kind == SOURCE_DIRECTORY &&
            slice_starts_with(slice_of(source_of(destination)->identity),
                              slice_of(source->identity)))
            return error_set(error, -EINVAL, "%s: is inside the source, which is never changed",
                             destination->path);
    }
    return 0;
}

int bucket_claim(const char *url, const struct source_set *sources, struct destination *destination,
                 struct error *error)
{
    static const struct destination_operations operations = {
        read_file, write_file, trim_shards, clear, finish, has_shard, open_shard};
    destination->operations = &operations;
    destination->path =
        slice_ends_with_any_case(slice_of(url), "/") ? strdup(url) : file_join(url, "");
    destination->scratch = file_join(file_temporary_directory(), "batchfs-pack.XXXXXX");
    AUTO(free) struct source_set_options *options = calloc(1, sizeof(*options));
    if (!destination->path || !destination->scratch || !options)
        return error_no_memory(error);
    if (!mkdtemp(destination->scratch))
        return error_system(error, -errno, "%s", file_temporary_directory());
    destination->owns_scratch = true;

    options->index_directory = destination->scratch;
    options->cache_size_given = true;
    options->remote = sources->options.remote;
    TRY(source_set_open(destination->path, options, &destination->bucket, error));
    if (source_of(destination)->kind != SOURCE_DIRECTORY)
        return error_set(error, -EINVAL, "%s: a destination cannot be a pattern", url);
    TRY(check_outside(destination, sources, error));

    TRY(inspect(destination, error));
    /* An append takes the lease of the pack's versions instead. */
    if (destination->is_finished || destination->appends)
        return 0;
    TRY(lease_take(source_of(destination), RESERVED_NAME, &destination->lease, error));
    return inspect(destination, error);
}
