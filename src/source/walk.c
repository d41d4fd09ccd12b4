/* Lists a local source. */
#include <dirent.h>
#include <fcntl.h>

#include "source/braces.h"
#include "source/source.h"

DEFINE_CLEANUP(DIR, closedir)

struct walk {
    const struct source *source;
    const struct source_visitor *visitor;
    struct error *error;
    struct stat excluded;
    struct path path;
    char link[PATH_LIMIT];
};

static int walk_directory(struct walk *walk, int parent_fd, const char *name);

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

/* Visits `name`, whose path is already in `walk->path`, and what it holds. */
static int walk_item(struct walk *walk, int parent_fd, const char *name, bool named_outright)
{
    struct source_item item = {.path = path_text(&walk->path), .named_outright = named_outright};
    if (fstatat(parent_fd, name, &item.status, named_outright ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return fail(walk, -errno);
    if (is_excluded(walk, name, &item.status))
        return 0;
    if (S_ISLNK(item.status.st_mode)) {
        ssize_t size = readlinkat(parent_fd, name, walk->link, sizeof(walk->link));
        if (size < 0)
            return fail(walk, -errno);
        item.link = (struct text){walk->link, (size_t)size};
    }
    TRY(walk->visitor->visit(walk->visitor->context, &item));

    bool whole_root = walk->source->kind == SOURCE_DIRECTORY;
    if (S_ISDIR(item.status.st_mode) && (walk->path.size > 0 || whole_root))
        return walk_directory(walk, parent_fd, name);
    return 0;
}

static int walk_directory(struct walk *walk, int parent_fd, const char *name)
{
    AUTO(close) int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Only root may read the lost+found of a volume, and it holds no dataset. */
    if (fd < 0 && errno == EACCES && strcmp(name, "lost+found") == 0)
        return 0;
    AUTO(closedir) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return fail(walk, -errno);
    int directory_fd = take_fd(&fd);

    size_t own_size = walk->path.size;
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return errno != 0 ? fail(walk, -errno) : 0;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (path_append(&walk->path, text_of(entry->d_name)) < 0)
            return error_set(walk->error, -ENAMETOOLONG, "%s/%s: path is longer than %d bytes",
                             walk->path.data, entry->d_name, PATH_LIMIT);
        TRY(walk_item(walk, directory_fd, entry->d_name, false));
        path_cut(&walk->path, own_size);
    }
}

static int walk_named(void *context, const char *name)
{
    struct walk *walk = context;
    path_cut(&walk->path, 0);
    if (path_append_confined(&walk->path, text_of(name)) < 0)
        return fail(walk, -ENAMETOOLONG);
    return walk_item(walk, walk->source->root_fd, walk->path.data, true);
}

int source_list(const struct source *source, const struct source_visitor *visitor,
                struct error *error)
{
    struct walk walk = {.source = source, .visitor = visitor, .error = error};
    if (visitor->excluded && stat(visitor->excluded, &walk.excluded) < 0)
        return error_system(error, -errno, "%s", visitor->excluded);
    TRY(walk_item(&walk, source->root_fd, ".", false));
    if (source->kind == SOURCE_FILE)
        return walk_named(&walk, source->pattern);
    if (source->kind == SOURCE_PATTERN)
        return braces_expand(source->pattern, walk_named, &walk, error);
    return 0;
}
