#include "scan/scan.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/number.h"
#include "base/sorter.h"
#include "scan/archive.h"

#define LINKED_RUN_BYTES (8 * MIB)

enum {
    PROGRESS_STEP = 256
};

struct scan {
    const struct source *source;
    const struct scan_options *options;
    struct builder *builder;
    struct error *error;
    struct sorter *linked_files; /* loose files with several names, by device and inode */
    uint64_t entry_count;
    uint64_t damaged_count;
    struct error last_damage;

    /* The archive being read. */
    const char *archive_name;
    uint32_t object;
    struct text prefix;
    struct file_input input;
};

static int add_entry(struct scan *scan, const struct index_entry *entry)
{
    if (scan->entry_count++ % PROGRESS_STEP == 0)
        log_progress("indexing: %" PRIu64 " entries", scan->entry_count);
    struct text rest = entry->path;
    if (path_skip_directory(&rest, text_of(RESERVED_NAME))) {
        log_line("%.*s: left out, since the control files have that name", TEXT_ARG(entry->path));
        return 0;
    }
    return builder_add(scan->builder, entry, scan->error);
}

static struct index_entry entry_from_status(struct text path, const struct stat *status)
{
    return (struct index_entry){
        .path = path,
        .mode = status->st_mode,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .mtime = status->st_mtim,
        .size = (uint64_t)status->st_size,
        .object = INDEX_NONE,
        .offset = S_ISREG(status->st_mode) ? 0 : status->st_rdev,
    };
}

static int add_object(struct scan *scan, struct text path, const struct stat *status,
                      uint32_t *object)
{
    return builder_add_object(scan->builder, path, (uint64_t)status->st_size, source_stamp(status),
                              object, scan->error);
}

static int place_in_archive(const struct scan *scan, struct text *name, struct path *placed)
{
    if (path_join(placed, scan->prefix, text_of("")) < 0 || path_append_confined(placed, *name) < 0)
        return error_set(scan->error, -EBADMSG, "%.*s...: path is longer than %d bytes",
                         TEXT_ARG(text_first(*name, MIN(name->size, 200))), PATH_LIMIT);
    *name = path_text(placed);
    return 0;
}

static int add_member(void *context, struct index_entry *member)
{
    struct scan *scan = context;
    struct path path;
    struct path link;
    TRY(place_in_archive(scan, &member->path, &path));
    if (member->mode == 0)
        TRY(place_in_archive(scan, &member->link, &link));
    member->object = scan->object;
    if (S_ISDIR(member->mode))
        member->size = INDEX_DIRECTORY_SIZE;

    if (path.size == scan->prefix.size) {
        if (!S_ISDIR(member->mode))
            log_line("%s: a member with no name is left out", scan->archive_name);
        /* A merged archive's `./` must not restyle the directory that holds the archive. */
        bool shares_root =
            scan->options->archives == ARCHIVES_MERGE && scan->source->kind != SOURCE_FILE;
        if (!S_ISDIR(member->mode) || shares_root)
            return 0;
    }
    return add_entry(scan, member);
}

static int begin_archive(struct scan *scan, struct text path, const struct stat *status)
{
    scan->archive_name = path.data;
    TRY(add_object(scan, path, status, &scan->object));
    if (scan->options->archives == ARCHIVES_MERGE || scan->source->kind == SOURCE_FILE) {
        scan->prefix = path_parent(path);
        return 0;
    }
    scan->prefix = path;
    struct index_entry directory = entry_from_status(path, status);
    mode_t readers = status->st_mode & 0444;
    directory.mode = S_IFDIR | S_IWUSR | readers | readers >> 2;
    directory.size = INDEX_DIRECTORY_SIZE;
    return add_entry(scan, &directory);
}

static int read_archive(struct scan *scan, struct text path)
{
    AUTO(close) int fd = source_open_object(scan->source, path.data);
    struct stat before;
    struct stat after;
    if (fd < 0 || fstat(fd, &before) < 0)
        return error_set(scan->error, -EBADMSG, "%s", strerror(fd < 0 ? -fd : errno));
    TRY(begin_archive(scan, path, &before));

    struct member_visitor visitor = {add_member, scan, path.data};
    file_input_start(&scan->input, fd, (uint64_t)before.st_size);
    int result = tar_scan(&scan->input.base, &visitor, scan->error);
    if (fstat(fd, &after) < 0 || source_stamp(&after) != source_stamp(&before))
        return error_set(scan->error, -EBADMSG, "changed while it was being indexed");
    return result;
}

static int add_archive(struct scan *scan, struct text path)
{
    int result = read_archive(scan, path);
    if (result < 0)
        error_prepend(scan->error, "%s", path.data);
    if (result != -EBADMSG)
        return result;
    if (scan->damaged_count++ > 0)
        log_line("%s", scan->last_damage.message);
    scan->last_damage = *scan->error;
    return 0;
}

static int add_loose_file(struct scan *scan, struct text path, const struct stat *status)
{
    struct index_entry entry = entry_from_status(path, status);
    TRY(add_object(scan, path, status, &entry.object));
    return add_entry(scan, &entry);
}

struct file_identity {
    uint64_t device;
    uint64_t inode;
};

static int defer_linked_file(struct scan *scan, const struct source_item *item)
{
    char key[sizeof(struct file_identity) + PATH_LIMIT];
    struct file_identity identity = {item->status.st_dev, item->status.st_ino};
    memcpy(key, &identity, sizeof(identity));
    memcpy(key + sizeof(identity), item->path.data, item->path.size);
    int result =
        sorter_add(scan->linked_files, (struct text){key, sizeof(identity) + item->path.size},
                   (struct text){(const char *)&item->status, sizeof(item->status)});
    return result < 0 ? error_system(scan->error, result, "%s", scan->options->scratch_directory)
                      : 0;
}

/* Of one file's names, the first in byte order is the file and the others are links to it. */
static int add_linked_files(struct scan *scan)
{
    int result = sorter_finish(scan->linked_files);
    if (result < 0)
        return error_system(scan->error, result, "%s", scan->options->scratch_directory);
    struct text first = text_of("");
    for (struct sorter_record record; sorter_next(scan->linked_files, &record);) {
        struct text path = text_after(record.key, sizeof(struct file_identity));
        if (text_starts_with(first, text_first(record.key, sizeof(struct file_identity)))) {
            struct index_entry link = {
                .path = path,
                .link = text_after(first, sizeof(struct file_identity)),
                .object = INDEX_NONE,
            };
            TRY(add_entry(scan, &link));
        } else {
            struct stat status;
            memcpy(&status, record.value.data, sizeof(status));
            TRY(add_loose_file(scan, path, &status));
            first = record.key;
        }
    }
    return 0;
}

/* A link to a shard elsewhere counts, since download caches lay datasets out that way. */
static bool is_archive(const struct scan *scan, const struct source_item *item)
{
    struct stat target;
    if (scan->options->archives == ARCHIVES_FILES ||
        (!item->named_outright && !text_ends_with_any_case(item->path, ".tar")))
        return false;
    if (S_ISLNK(item->status.st_mode))
        return source_link_leads_out(scan->source, item->path.data, &target);
    /* macOS writes `._x.tar` beside `x.tar`, and it is no archive. */
    return S_ISREG(item->status.st_mode) &&
           (item->named_outright || !text_starts_with(path_base(item->path), text_of("._")));
}

static int add_item(void *context, const struct source_item *item)
{
    struct scan *scan = context;
    if (is_archive(scan, item))
        return add_archive(scan, item->path);
    if (S_ISREG(item->status.st_mode) && item->status.st_nlink > 1 && !item->named_outright)
        return defer_linked_file(scan, item);
    if (S_ISREG(item->status.st_mode))
        return add_loose_file(scan, item->path, &item->status);
    struct index_entry entry = entry_from_status(item->path, &item->status);
    entry.link = item->link;
    return add_entry(scan, &entry);
}

static int report_damage(const struct scan *scan)
{
    if (scan->damaged_count == 1)
        return error_set(scan->error, -EBADMSG, "%s", scan->last_damage.message);
    log_line("%s", scan->last_damage.message);
    return error_set(scan->error, -EBADMSG, "%s: %" PRIu64 " archives cannot be read",
                     scan->source->name, scan->damaged_count);
}

int scan_source(const struct source *source, const struct scan_options *options,
                struct builder *builder, struct error *error)
{
    AUTO(sorter_free) struct sorter *linked_files = NULL;
    int result = sorter_create(options->scratch_directory, LINKED_RUN_BYTES, &linked_files);
    if (result < 0)
        return error_system(error, result, "%s", options->scratch_directory);
    struct scan scan = {
        .source = source,
        .options = options,
        .builder = builder,
        .error = error,
        .linked_files = linked_files,
    };
    struct source_visitor visitor = {add_item, &scan, options->scratch_directory};
    TRY(source_list(source, &visitor, error));
    return scan.damaged_count > 0 ? report_damage(&scan) : add_linked_files(&scan);
}
