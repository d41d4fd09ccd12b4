#include "base/path.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/number.h"

int path_append(struct path *path, struct text name)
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

int path_set(struct path *path, struct text text)
{
    path_cut(path, 0);
    return path_append(path, text);
}

int path_join(struct path *path, struct text parent, struct text name)
{
    TRY(path_set(path, parent));
    return path_append(path, name);
}

int path_append_confined(struct path *path, struct text untrusted)
{
    size_t floor = path->size;
    while (untrusted.size > 0) {
        struct text name = text_split(&untrusted, '/');
        if (text_is(name, ".."))
            path_cut(path, MAX(floor, path_parent(path_text(path)).size));
        else if (!text_is(name, "."))
            TRY(path_append(path, name));
    }
    return 0;
}

struct text path_parent(struct text path)
{
    const char *slash = memrchr(path.data, '/', path.size);
    return text_first(path, slash ? (size_t)(slash - path.data) : 0);
}

struct text path_base(struct text path)
{
    const char *slash = memrchr(path.data, '/', path.size);
    return slash ? text_after(path, (size_t)(slash - path.data) + 1) : path;
}

struct text path_sample(struct text path)
{
    struct text base = path_base(path);
    const char *dot = memchr(base.data, '.', base.size);
    return dot ? text_first(path, (size_t)(dot - path.data)) : path;
}

bool path_skip_directory(struct text *path, struct text directory)
{
    if (!text_starts_with(*path, directory))
        return false;
    struct text rest = text_after(*path, directory.size);
    if (rest.size > 0 && !text_skip(&rest, "/"))
        return false;
    *path = rest;
    return true;
}
