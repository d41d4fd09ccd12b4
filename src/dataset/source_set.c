#include "dataset/source_set.h"

#include <stdio.h>

#include "base/file.h"
#include "base/log.h"
#include "base/number.h"

static char *user_cache_directory(void)
{
    if (geteuid() == 0)
        return strdup("/var/cache/batchfs");
    const char *cache = getenv("XDG_CACHE_HOME");
    if (cache && cache[0] == '/')
        return file_join(cache, "batchfs");
    return file_home() ? file_join(file_home(), ".cache/batchfs") : NULL;
}

static uint64_t owner_of(const struct collection *collection)
{
    uint64_t owner = 0;
    for (size_t i = 0; i < collection->part_count; i++) {
        const char *root = collection->parts[i].source->identity;
        const char *pattern = collection->parts[i].source->pattern;
        owner = hash_chain(hash_chain(owner, root, strlen(root)), pattern, strlen(pattern));
    }
    return owner;
}

/* A daemon leaves its working directory, so these are made absolute now. */
static int choose_directories(struct collection *collection, struct error *error)
{
    const struct collection_options *options = &collection->options;
    collection->index_directory =
        options->index_directory ? file_absolute(options->index_directory) : user_cache_directory();
    AUTO(free)
    char *cache = options->cache_directory ? file_absolute(options->cache_directory) : NULL;
    int result = cache ? file_make_directories(cache, 0700) : 0;
    if (result < 0)
        return error_system(error, result, "cache directory %s", cache);
    struct cache_options tiers = {
        .disk = {.directory = cache ? cache : collection->index_directory,
                 .is_default = !cache,
                 .capacity = options->cache_size_given ? options->cache_size : -1,
                 .owner = owner_of(collection)},
        .engine = options->engine,
        .fetch = options->fetch,
    };
    if (cache_create(&tiers, &collection->cache) < 0 ||
        cache_create(&(struct cache_options){0}, &collection->no_tiers) < 0 ||
        expansions_create(collection->cache, &collection->expansions) < 0)
        return error_no_memory(error);
    return 0;
}

int collection_open(const char *location, const struct collection_options *options,
                    struct collection **collection, struct error *error)
{
    size_t count = 1 + options->extra_count;
    AUTO(collection_close)
    struct collection *opened = calloc(1, sizeof(*opened) + count * sizeof(struct part));
    if (!opened)
        return error_no_memory(error);
    opened->options = *options;
    opened->part_count = count;
    opened->network = malloc(sizeof(*opened->network));
    if (!opened->network)
        return error_no_memory(error);
    *opened->network = (struct network){.options = options->remote};
    for (size_t i = 0; i < count; i++) {
        opened->parts[i].name = i == 0 ? "" : options->extras[i - 1].name;
        TRY(source_open(i == 0 ? location : options->extras[i - 1].location, opened->network,
                        &opened->parts[i].source, error));
    }
    opened->bucket = options->bucket ? options->bucket : opened->parts[0].source->label;
    TRY(choose_directories(opened, error));
    *collection = TAKE(opened);
    return 0;
}

/* Requests end first, since they point into the sources and the cache. */
void collection_close(struct collection *collection)
{
    peers_stop(collection->peers);
    if (collection->network)
        network_stop(collection->network);
    free(collection->network);
    for (size_t i = 0; i < collection->part_count; i++)
        source_close(collection->parts[i].source);
    for (size_t i = 0; i < COUNT_OF(collection->mountpoints); i++)
        free(collection->mountpoints[i]);
    expansions_free(collection->expansions);
    cache_free(collection->cache);
    cache_free(collection->no_tiers);
    peers_free(collection->peers);
    free(collection->index_directory);
    free(collection);
}

struct caching collection_caching(const struct collection *collection)
{
    return (struct caching){
        .cache = collection->cache,
        .fronts_local = collection->options.cache_directory != NULL,
        .timeout_ms = remote_timeout_ms(&collection->options.remote),
    };
}

int collection_expect_serving(struct collection *collection, struct error *error)
{
    const struct collection_options *options = &collection->options;
    bool uses_cache = options->cache_directory != NULL;
    for (size_t i = 0; i < collection->part_count; i++)
        uses_cache |= collection->parts[i].source->site != NULL;
    if (!uses_cache && options->cluster.peers)
        return error_set(error, -EINVAL, "peers= needs a remote source, or cache= for a local one");
    if (!uses_cache)
        return 0;
    if (options->cluster.peers)
        TRY(peers_start(&options->cluster, &collection->peers, error));
    cache_set_peers(collection->cache, collection->peers);
    cache_set_ram_size(collection->cache, options->ram_size_given ? options->ram_size : -1);
    int result = options->cache_directory ? cache_open_disk(collection->cache, error) : 0;
    /* A disk that is full or failing is no reason to refuse the data. */
    if (result == -ENOSPC || result == -EDQUOT || result == -EIO)
        log_line("%s; going on with no disk cache", error->message);
    else
        TRY(result);
    struct disk *disk = cache_disk(collection->cache);
    collection->cache_path = disk ? disk_path(disk) : NULL;
    return 0;
}

int collection_expect_mount(struct collection *collection, const char *mountpoint,
                            struct error *error)
{
    struct stat status;
    if (stat(mountpoint, &status) < 0 || !(collection->mountpoints[0] = realpath(mountpoint, NULL)))
        return error_system(error, -errno, "mount point %s", mountpoint);
    if (!S_ISDIR(status.st_mode))
        return error_system(error, -ENOTDIR, "mount point %s", mountpoint);

    AUTO(free) char *absolute = file_absolute(mountpoint);
    struct path tidied = {0};
    if (absolute && path_append_confined(&tidied, text_of(absolute)) == 0)
        collection->mountpoints[1] = file_join("", tidied.data);
    for (size_t i = 0; i < collection->part_count; i++) {
        int result = source_expect_mount(collection->parts[i].source, collection->mountpoints[0]);
        if (result < 0)
            return error_system(error, result, "mount point %s", mountpoint);
    }
    return collection_expect_serving(collection, error);
}
