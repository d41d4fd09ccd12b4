#include "backend/source.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "backend/braces.h"
#include "backend/io_pool.h"
#include "backend/kinds.h"
#include "base/file.h"

static int classify(const char *location, enum source_kind *kind, size_t *root_size)
{
    struct stat status;
    const char *end_of_root = location + strlen(location);
    if (stat(location, &status) == 0) {
        *kind = S_ISDIR(status.st_mode) ? SOURCE_DIRECTORY : SOURCE_FILE;
        if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
            return -ESPIPE;
    } else {
        int failure = -errno;
        *kind = SOURCE_PATTERN;
        end_of_root = braces_find(location);
        if (!end_of_root)
            return failure;
    }
    while (*kind != SOURCE_DIRECTORY && end_of_root > location && end_of_root[-1] != '/')
        end_of_root--;
    *root_size = (size_t)(end_of_root - location);
    return 0;
}

static char *make_label(const char *location, const char *name)
{
    struct slice spelt = slice_of(location);
    while (spelt.size > 0 && spelt.data[spelt.size - 1] == '/')
        spelt.size--;
    struct slice label = path_base(spelt);
    if (slice_is(label, ".") || slice_is(label, ".."))
        label = path_base(slice_of(name));
    return strndup(label.data, label.size);
}

static int locate(const char *location, struct source *source)
{
    size_t root_size = 0;
    TRY(classify(location, &source->kind, &root_size));
    AUTO(free) char *root = root_size > 0 ? strndup(location, root_size) : strdup(".");
    source->pattern = strdup(location + root_size);
    if (!root || !source->pattern)
        return -ENOMEM;
    source->root = realpath(root, NULL);
    if (!source->root)
        return -errno;
    source->identity = source->root;
    source->reachable_root = strdup(source->root);
    if (!source->reachable_root)
        return -ENOMEM;
    source->root_fd = open(source->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return source->root_fd < 0 ? -errno : io_pool_create(source, &source->executor);
}

static int locate_local(const char *location, struct source *source, struct error *error)
{
    int result = locate(location, source);
    if (result == -ESPIPE)
        return error_set(error, result, "%s: not a directory or a regular file", location);
    return result < 0 ? error_system(error, result, "%s", location) : 0;
}

int source_open(const char *location, struct remote_ctx *network, struct source **source,
                struct error *error)
{
    AUTO(source_close) struct source *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    opened->root_fd = -1;
    TRY(remote_is_url(location) ? remote_locate(location, network, opened, error)
                                : locate_local(location, opened, error));
    if (asprintf(&opened->name, "%s%s%s", opened->root, *opened->pattern ? "/" : "",
                 opened->pattern) < 0 ||
        !(opened->label = make_label(opened->endpoint ? opened->name : location, opened->name)))
        return error_no_memory(error);
    *source = TAKE(opened);
    return 0;
}

int source_list(const struct source *source, const struct source_visitor *visitor,
                struct error *error)
{
    return source->endpoint ? remote_list(source, visitor, error)
                            : walk_list(source, visitor, error);
}

void source_close(struct source *source)
{
    if (!source)
        return;
    if (source->root_fd >= 0)
        io_pool_free(source->executor);
    cleanup_close(&source->root_fd);
    endpoint_free(source->endpoint);
    free(source->outage);
    free(source->root);
    free(source->pattern);
    free(source->name);
    free(source->label);
    free(source->reachable_root);
    free(source->covered);
    free(source);
}

static int open_under(int directory_fd, const char *path, int flags)
{
    int fd = openat(directory_fd, path, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int source_open_path(const struct source *source, const char *path, int flags)
{
    const char *slash = strchr(path, '/');
    if (!slash || strlen(path) < PATH_MAX)
        return open_under(source->root_fd, path, flags);

    /* Our longest path is one byte longer than the kernel's, so it takes two steps. */
    AUTO(free) char *first = strndup(path, (size_t)(slash - path));
    AUTO(close) int directory_fd = first ? open_under(source->root_fd, first, O_PATH) : -ENOMEM;
    return directory_fd < 0 ? directory_fd : open_under(directory_fd, slash + 1, flags);
}

int source_open_object(const struct source *source, const char *path)
{
    return source_open_path(source, path, O_RDONLY | O_NOCTTY | O_NONBLOCK);
}

bool source_link_leads_out(const struct source *source, const char *path, struct stat *status)
{
    if (fstatat(source->root_fd, path, status, 0) < 0 || !S_ISREG(status->st_mode))
        return false;
    AUTO(free) char *link = file_join(source->root, path);
    AUTO(free) char *target = link ? realpath(link, NULL) : NULL;
    if (!target)
        return false;
    struct slice rest = slice_of(target);
    return !path_skip_directory(&rest, slice_of(source->root));
}

int source_expect_mount(struct source *source, const char *mountpoint)
{
    if (source->endpoint)
        return 0;
    struct slice below = slice_of(mountpoint);
    if (path_skip_directory(&below, slice_of(source->root)) && below.size > 0) {
        source->covered = strdup(below.data);
        if (!source->covered)
            return -ENOMEM;
        return stat(mountpoint, &source->covered_status) < 0 ? -errno : 0;
    }
    below = slice_of(source->root);
    if (!path_skip_directory(&below, slice_of(mountpoint)))
        return 0;
    free(TAKE(source->reachable_root));
    return asprintf(&source->reachable_root, "/proc/self/fd/%d", source->root_fd) < 0 ? -ENOMEM : 0;
}
