/* Paths inside a dataset: relative, with single slashes and no `.` or `..`. The root is empty. */
#pragma once

#include "base/slice.h"

enum {
    PATH_LIMIT = 4096,
    DIRECTORY_SIZE = 4096, /* shown for a directory whose source gives it no size */
};

/* The directory of the control files in a mount, and of a published index in a source. */
#define RESERVED_NAME ".batchfs"

/* A terminated path with room for the longest. */
struct path {
    size_t size;
    char data[PATH_LIMIT + 1];
};

static inline struct text path_text(const struct path *path)
{
    return (struct text){path->data, path->size};
}

static inline void path_cut(struct path *path, size_t size)
{
    path->size = size;
    path->data[size] = '\0';
}

/* Adds `name`, after a slash unless either is empty. Fails with -ENAMETOOLONG. */
int path_append(struct path *path, struct text name);

int path_set(struct path *path, struct text text);

/* Sets `path` to `parent`, then adds `name`. */
int path_join(struct path *path, struct text parent, struct text name);

/* Adds any path as if `path` were the root: `..` and a leading slash cannot leave it. */
int path_append_confined(struct path *path, struct text untrusted);

struct text path_parent(struct text path);
struct text path_base(struct text path);

/* What the files of one sample share: the path up to the first dot of its base name. */
struct text path_sample(struct text path);

/* If `*path` is `directory` or lies under it, takes `directory` off its front. */
bool path_skip_directory(struct text *path, struct text directory);
