#include <inttypes.h>

#include "base/log.h"
#include "base/number.h"
#include "scan/recognise.h"
#include "scan/scanner.h"
#include "source/identity.h"

#define LINKED_RUN_BYTES (8 * MIB)

enum {
    PROGRESS_STEP = 256
};

int scan_add_entry(struct scan *scan, const struct index_entry *entry)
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

struct index_entry scan_entry_from_status(struct text path, const struct stat *status)
{
    return (struct index_entry){
        .path = path,
        .mode = status->st_mode,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .mtime = status->st_mtim,
        .size = (uint64_t)status->st_size,
        .origin = INDEX_NONE,
        .object = INDEX_NONE,
        .offset = S_ISREG(status->st_mode) ? 0 : status->st_rdev,
    };
}

int scan_describe_object(const struct scan *scan, int fd, const struct stat *status,
                         struct index_object *object)
{
    const struct scan_options *options = scan->options;
    *object = (struct index_object){
        .size = (uint64_t)status->st_size,
        .flags = options->portable ? INDEX_OBJECT_PORTABLE : 0,
    };
    if (!options->anonymous_root) {
        object->file.stamp = identity_stamp(status);
        object->file.lineage = options->portable ? identity_lineage(fd) : 0;
    }
    return fd < 0 ? 0 : identity_fingerprint(fd, object->size, &object->file.fingerprint);
}

/* The earlier index's record of a loose file, if the file has not changed since. */
static const struct index_object *known_loose_file(const struct scan *scan, struct text path,
                                                   const struct stat *status)
{
    const struct index *previous = scan->options->previous;
    const struct index_node *file = previous ? index_find_file(previous, path) : NULL;
    const struct index_object *object = file ? index_object(previous, file->object) : NULL;
    if (!object || object->codec != CODEC_NONE || object->flags & INDEX_OBJECT_ARCHIVE)
        return NULL;
    return object->file.stamp == identity_stamp(status) ? object : NULL;
}

static int describe_loose_file(const struct scan *scan, struct text path, const struct stat *status,
                               struct index_object *object)
{
    if (!scan->options->portable)
        return scan_describe_object(scan, -1, status, object);
    const struct index_object *known = known_loose_file(scan, path, status);
    if (known) {
        *object = *known;
        return 0;
    }
    struct path terminated;
    TRY(path_set(&terminated, path));
    AUTO(close) int fd = source_open_object(scan->source, terminated.data);
    return fd < 0 ? fd : scan_describe_object(scan, fd, status, object);
}

static int add_loose_file(struct scan *scan, struct text path, const struct stat *status)
{
    struct index_object object;
    int result = describe_loose_file(scan, path, status, &object);
    if (result < 0)
        return error_system(scan->error, result, "%.*s", TEXT_ARG(path));
    struct index_entry entry = scan_entry_from_status(path, status);
    TRY(builder_add_object(scan->builder, path, object, &entry.object, scan->error));
    entry.origin = entry.object;
    return scan_add_entry(scan, &entry);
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
                .origin = INDEX_NONE,
                .object = INDEX_NONE,
            };
            TRY(scan_add_entry(scan, &link));
        } else {
            struct stat status;
            memcpy(&status, record.value.data, sizeof(status));
            TRY(add_loose_file(scan, path, &status));
            first = record.key;
        }
    }
    return 0;
}

static bool holds_tar(struct scan *scan, struct text path, const struct stat *status)
{
    if (known_loose_file(scan, path, status))
        return false;
    AUTO(close) int fd = source_open_object(scan->source, path.data);
    file_input_start(&scan->inputs[0], fd, (uint64_t)status->st_size);
    return fd >= 0 && recognise_compressed_tar(&scan->inputs[0].base);
}

/* A link to a shard elsewhere counts, since download caches lay datasets out that way. `status`
 * then becomes the shard's. */
static bool is_archive(struct scan *scan, const struct source_item *item, struct stat *status)
{
    enum archive_likelihood likelihood =
        item->named_outright ? ARCHIVE_ALWAYS : recognise_name(item->path);
    if (scan->options->archives == ARCHIVES_FILES || likelihood == ARCHIVE_NEVER)
        return false;
    *status = item->status;
    if (S_ISLNK(status->st_mode) && !source_link_leads_out(scan->source, item->path.data, status))
        return false;
    return S_ISREG(status->st_mode) &&
           (likelihood == ARCHIVE_ALWAYS || holds_tar(scan, item->path, status));
}

static int add_item(void *context, const struct source_item *item)
{
    struct scan *scan = context;
    const struct stat *anonymous_root = scan->options->anonymous_root;
    if (!anonymous_root)
        scan->state += scan_item_state(scan->source, item);
    struct stat archive;
    if (is_archive(scan, item, &archive))
        return scan_add_archive(scan, item->path, &archive);
    if (S_ISREG(item->status.st_mode) && item->status.st_nlink > 1 && !item->named_outright)
        return defer_linked_file(scan, item);
    if (S_ISREG(item->status.st_mode))
        return add_loose_file(scan, item->path, &item->status);
    bool stands_in = anonymous_root && item->path.size == 0;
    struct index_entry entry =
        scan_entry_from_status(item->path, stands_in ? anonymous_root : &item->status);
    entry.link = item->link;
    return scan_add_entry(scan, &entry);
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
                struct builder *builder, uint64_t *state, struct error *error)
{
    AUTO(copier_free) struct copier *copier = NULL;
    if (options->previous)
        TRY(copier_create(options->previous, builder, &copier, error));
    AUTO(sorter_free) struct sorter *linked_files = NULL;
    int result = sorter_create(options->scratch_directory, LINKED_RUN_BYTES, &linked_files);
    if (result < 0)
        return error_system(error, result, "%s", options->scratch_directory);
    struct scan scan = {
        .source = source,
        .options = options,
        .builder = builder,
        .error = error,
        .copier = copier,
        .linked_files = linked_files,
    };
    struct source_visitor visitor = {add_item, &scan, options->excluded_directory};
    TRY(source_list(source, &visitor, error));
    if (scan.damaged_count > 0)
        return report_damage(&scan);
    *state = scan.state;
    if (copier && !options->needs_entries && scan.state == index_header(options->previous)->state)
        return SCAN_UNCHANGED;
    TRY(add_linked_files(&scan));
    return copier ? copier_add_members(copier, error) : 0;
}
