#include "batch/resolve.h"

#include "base/number.h"

enum {
    MOST_LINKS = 40
};

struct walk {
    const struct dataset *dataset;
    struct path path;
    const struct index_node *node;
    int links_left;
};

struct text resolve_relative(const struct dataset *dataset, struct text path)
{
    if (text_skip(&path, "./") || !text_starts_with(path, text_of("/")))
        return path;
    for (size_t i = 0; i < COUNT_OF(dataset->names.mountpoints); i++) {
        const char *mountpoint = dataset->names.mountpoints[i];
        if (mountpoint && path_skip_directory(&path, text_of(mountpoint)))
            return path;
    }
    return text_after(path, 1);
}

static int find_node(struct walk *walk)
{
    uint32_t number = index_find(walk->dataset->index, path_text(&walk->path));
    if (number == INDEX_NONE)
        return -ENOENT;
    walk->node = index_node(walk->dataset->index, number);
    return 0;
}

static int walk_up(struct walk *walk)
{
    if (walk->path.size == 0)
        return -ENOENT;
    path_cut(&walk->path, path_parent(path_text(&walk->path)).size);
    return find_node(walk);
}

static void walk_to_root(struct walk *walk)
{
    path_cut(&walk->path, 0);
    walk->node = index_node(walk->dataset->index, INDEX_ROOT);
}

static int walk_path(struct walk *walk, struct text path);

static int follow_link(struct walk *walk)
{
    if (walk->links_left-- == 0)
        return -ELOOP;
    struct text target = text_of(index_link_target(walk->dataset->index, walk->node));
    if (!text_starts_with(target, text_of("/"))) {
        TRY(walk_up(walk));
        return target.size > 0 ? walk_path(walk, target) : -ENOENT;
    }
    if (!path_skip_directory(&target, text_of(walk->dataset->source->root)))
        target = resolve_relative(walk->dataset, target);
    walk_to_root(walk);
    return walk_path(walk, target);
}

static int walk_path(struct walk *walk, struct text path)
{
    while (path.size > 0) {
        struct text name = text_split(&path, '/');
        if (!S_ISDIR(walk->node->mode))
            return -ENOENT;
        if (text_is(name, "..")) {
            TRY(walk_up(walk));
        } else if (name.size > 0 && !text_is(name, ".")) {
            if (path_append(&walk->path, name) < 0 || find_node(walk) < 0)
                return -ENOENT;
            if (S_ISLNK(walk->node->mode))
                TRY(follow_link(walk));
        }
    }
    return 0;
}

static int find_file(const struct dataset *dataset, struct text path,
                     const struct index_node **file)
{
    struct walk walk;
    walk.dataset = dataset;
    walk.links_left = MOST_LINKS;
    walk_to_root(&walk);
    TRY(walk_path(&walk, path));
    *file = walk.node;
    if (S_ISDIR(walk.node->mode))
        return -EISDIR;
    return S_ISREG(walk.node->mode) ? 0 : -EINVAL;
}

static int resolve_path(const struct dataset *dataset, struct text path, struct path *name,
                        const struct index_node **file)
{
    path = resolve_relative(dataset, path);
    path_cut(name, 0);
    TRY(path_append_confined(name, path));
    return find_file(dataset, path, file);
}

static bool is_absent(int result)
{
    return result == -ENOENT || result == -ENAMETOOLONG;
}

static int resolve_loosely(const struct dataset *dataset, struct text path, struct path *name,
                           const struct index_node **file)
{
    int result = resolve_path(dataset, path, name, file);
    if (is_absent(result) && text_trim(path).size < path.size)
        result = resolve_path(dataset, text_trim(path), name, file);
    if (!is_absent(result) || !text_contains(path, '\\'))
        return result;

    char slashed[2 * PATH_LIMIT];
    memcpy(slashed, path.data, path.size);
    for (size_t i = 0; i < path.size; i++) {
        if (slashed[i] == '\\')
            slashed[i] = '/';
    }
    return resolve_loosely(dataset, (struct text){slashed, path.size}, name, file);
}

/* Under archives=dirs the member lies below its archive. Otherwise it lies beside where the archive
 * would be, and counts only if it did come from there. */
static int resolve_member(const struct dataset *dataset, struct text archive, struct text member,
                          struct path *name, const struct index_node **file)
{
    path_cut(name, 0);
    TRY(path_append_confined(name, resolve_relative(dataset, archive)));
    archive = path_text(name);
    TRY(path_append_confined(name, member));
    int result = find_file(dataset, path_text(name), file);
    if (result != -ENOENT)
        return result;

    struct path beside;
    TRY(path_join(&beside, path_parent(archive), text_of("")));
    TRY(path_append_confined(&beside, member));
    if (find_file(dataset, path_text(&beside), file) < 0)
        return -ENOENT;
    return text_is(archive, index_object(dataset->index, (*file)->object).path) ? 0 : -ENOENT;
}

static const char *describe(int result)
{
    switch (result) {
    case -ENOENT:
        return "no such file in the dataset";
    case -EISDIR:
        return "is a directory";
    case -ELOOP:
        return "too many symbolic links";
    case -ENAMETOOLONG:
        return "path is longer than 4096 bytes";
    default:
        return "not a regular file";
    }
}

int resolve_entry(const struct dataset *dataset, const struct manifest *manifest,
                  const struct manifest_entry *entry, struct path *name,
                  const struct index_node **file, struct error *error)
{
    struct text path = manifest_path(manifest, entry);
    struct text bucket = manifest_bucket(manifest, entry);
    int result;
    if (entry->member_size > 0)
        result = resolve_member(dataset, path, manifest_member(manifest, entry), name, file);
    else if (manifest->syntax == MANIFEST_LINES)
        result = resolve_loosely(dataset, path, name, file);
    else
        result = resolve_path(dataset, path, name, file);

    if (result != -ENAMETOOLONG && bucket.size > 0 && !text_is(bucket, dataset->names.bucket))
        return error_set(error, -ENOENT, "no bucket %.*s here; the mount's is %s", TEXT_ARG(bucket),
                         dataset->names.bucket);
    return result < 0 ? error_set(error, result, "%s", describe(result)) : 0;
}
