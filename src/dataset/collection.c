#include "dataset/collection.h"

#include <pwd.h>
#include <stdio.h>

#include "base/file.h"
#include "base/number.h"

static char *user_cache_directory(void)
{
    if (geteuid() == 0)
        return strdup("/var/cache/batchfs");
    const char *cache = getenv("XDG_CACHE_HOME");
    if (cache && cache[0] == '/')
        return file_join(cache, "batchfs");
    const char *home = getenv("HOME");
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(geteuid());
        home = user ? user->pw_dir : NULL;
    }
    return home ? file_join(home, ".cache/batchfs") : NULL;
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
    int64_t capacity =
        options->cache_size_given ? options->cache_size : EXPANSIONS_HALF_OF_FREE_SPACE;
    if (expansions_create(cache ? cache : collection->index_directory, capacity,
                          &collection->expansions) < 0)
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
    for (size_t i = 0; i < count; i++) {
        opened->parts[i].name = i == 0 ? "" : options->extras[i - 1].name;
        TRY(source_open(i == 0 ? location : options->extras[i - 1].location,
                        &opened->parts[i].source, error));
    }
    opened->bucket = options->bucket ? options->bucket : opened->parts[0].source->label;
    TRY(choose_directories(opened, error));
    *collection = TAKE(opened);
    return 0;
}

void collection_close(struct collection *collection)
{
    for (size_t i = 0; i < collection->part_count; i++)
        source_close(collection->parts[i].source);
    for (size_t i = 0; i < COUNT_OF(collection->mountpoints); i++)
        free(collection->mountpoints[i]);
    expansions_free(collection->expansions);
    free(collection->index_directory);
    free(collection);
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
    return 0;
}
