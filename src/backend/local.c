/* Lists a local source. */
#include <dirent.h>
#include <fcntl.h>

#include "backend/braces.h"
#include "backend/kinds.h"
#include "base/file.h"
#include "io/file_signature.h"

struct walk {
    const struct source *source;
    const struct source_visitor *visitor;
    struct error *error;
    struct stat excluded;
    struct path path;
    char link[PATH_LIMIT];
};

static int fail(const struct walk *walk, int code)
{
    return error_system(walk->error, code, "%s/%s", walk->source->root, walk->path.data);
}

static bool is_excluded(const struct walk *walk, const char *name, const struct stat *status)
{
    if (walk->path.size == 0 || !S_ISDIR(status->st_mode))
        return false;
    return strcmp(name, RESERVED_NAME) == 0 ||
           (status->st_ino == walk->excluded.st_ino && status->st_dev == walk->excluded.st_dev);
}

/* Visits `name`, whose path is already in `walk->path`. Returns 1 for a directory to enter. */
static int visit_item(struct walk *walk, int parent_fd, const char *name, bool named_outright)
{
    struct source_item item = {.path = path_slice(&walk->path), .named_outright = named_outright};
    if (walk->source->covered && slice_is(item.path, walk->source->covered)) {
        item.status = walk->source->covered_status;
        return walk->visitor->visit(walk->visitor->context, &item);
    }
    if (fstatat(parent_fd, name, &item.status, named_outright ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return fail(walk, -errno);
    if (is_excluded(walk, name, &item.status))
        return 0;
    item.stamp = signature_stamp(&item.status);
    if (S_ISLNK(item.status.st_mode)) {
        ssize_t size = readlinkat(parent_fd, name, walk->link, sizeof(walk->link));
        if (size < 0)
            return fail(walk, -errno);
        item.link = (struct slice){walk->link, (size_t)size};
    }
    TRY(walk->visitor->visit(walk->visitor->context, &item));
    return S_ISDIR(item.status.st_mode);
}

static int enter(struct walk *walk, struct slice name)
{
    if (path_append(&walk->path, name) == 0)
        return 0;
    return error_set(walk->error, -ENAMETOOLONG, "%s/%.*s: path is longer than %d bytes",
                     walk->path.data, SLICE_ARG(name), PATH_LIMIT);
}

static int visit_children(struct walk *walk, struct buffer *subdirectories)
{
    AUTO(close) int fd = source_open_object(walk->source, walk->path.size ? walk->path.data : ".");
    /* Only root may read the lost+found of a volume, and it holds no dataset. */
    if (fd == -EACCES && slice_is(path_base(path_slice(&walk->path)), "lost+found"))
        return 0;
    AUTO(closedir) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return fail(walk, fd < 0 ? fd : -errno);
    int directory_fd = take_fd(&fd);

    size_t own_size = walk->path.size;
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return errno != 0 ? fail(walk, -errno) : 0;
        const char *name = entry->d_name;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        TRY(enter(walk, slice_of(name)));
        int is_directory = visit_item(walk, directory_fd, name, false);
        TRY(is_directory);
        if (is_directory && buffer_append(subdirectories, name, strlen(name) + 1) < 0)
            return error_no_memory(walk->error);
        path_cut(&walk->path, own_size);
    }
}

/* Subdirectories wait until their parent is closed, so any depth takes one descriptor. */
static int walk_directory(struct walk *walk)
{
    AUTO(buffer_release) struct buffer subdirectories = {0};
    TRY(visit_children(walk, &subdirectories));
    size_t own_size = walk->path.size;
    for (struct slice names = buffer_slice(&subdirectories); names.size > 0;) {
        TRY(enter(walk, slice_split(&names, '\0')));
        TRY(walk_directory(walk));
        path_cut(&walk->path, own_size);
    }
    return 0;
}

static int walk_named(void *context, const char *name)
{
    struct walk *walk = context;
    path_cut(&walk->path, 0);
    if (path_append_confined(&walk->path, slice_of(name)) < 0)
        return fail(walk, -ENAMETOOLONG);
    int is_directory = visit_item(walk, walk->source->root_fd, walk->path.data, true);
    return is_directory > 0 ? walk_directory(walk) : is_directory;
}

int walk_list(const struct source *source, const struct source_visitor *visitor,
              struct error *error)
{
    struct walk walk = {.source = source, .visitor = visitor, .error = error};
    /* A directory that does not exist needs no leaving out. */
    if (visitor->excluded)
        stat(visitor->excluded, &walk.excluded);
    TRY(visit_item(&walk, source->root_fd, ".", false));
    if (source->kind == SOURCE_FILE)
        return walk_named(&walk, source->pattern);
    if (source->kind == SOURCE_PATTERN)
        return braces_expand(source->pattern, walk_named, &walk, error);
    return walk_directory(&walk);
}
