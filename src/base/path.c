#include "base/path.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/number.h"

int path_append(struct path *path, struct slice name)
{
    if (name.size == 0)
        return 0;
    size_t start = path->size + (path->size > 0);
    if (start + name.size > PATH_LIMIT)
        return -ENAMETOOLONG;
    path->data[path->size] = '/';
    memcpy(path->data + start, name.data, name.size);
    path_cut(path, start + name.size);
    return 0;
}

int path_set(struct path *path, struct slice text)
{
    path_cut(path, 0);
    return path_append(path, text);
}

int path_join(struct path *path, struct slice parent, struct slice name)
{
    TRY(path_set(path, parent));
    return path_append(path, name);
}

int path_append_confined(struct path *path, struct slice untrusted)
{
    size_t floor = path->size;
    while (untrusted.size > 0) {
        struct slice name = slice_split(&untrusted, '/');
        if (slice_is(name, ".."))
            path_cut(path, MAX(floor, path_parent(path_slice(path)).size));
        else if (!slice_is(name, "."))
            TRY(path_append(path, name));
    }
    return 0;
}

struct slice path_parent(struct slice path)
{
    const char *slash = memrchr(path.data, '/', path.size);
    return slice_first(path, slash ? (size_t)(slash - path.data) : 0);
}

struct slice path_base(struct slice path)
{
    const char *slash = memrchr(path.data, '/', path.size);
    return slash ? slice_after(path, (size_t)(slash - path.data) + 1) : path;
}

struct slice path_sample(struct slice path)
{
    struct slice base = path_base(path);
    const char *dot = memchr(base.data, '.', base.size);
    return dot ? slice_first(path, (size_t)(dot - path.data)) : path;
}

bool path_skip_directory(struct slice *path, struct slice directory)
{
    if (!slice_starts_with(*path, directory))
        return false;
    struct slice rest = slice_after(*path, directory.size);
    if (rest.size > 0 && !slice_skip(&rest, "/"))
        return false;
    *path = rest;
    return true;
}
