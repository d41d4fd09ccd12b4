#include <inttypes.h>

#include "base/log.h"
#include "base/number.h"
#include "io/file_signature.h"
#include "scan/detect.h"
#include "scan/scanner.h"

#define LINKED_RUN_BYTES (8 * MIB)
#define PREFETCHED_OF_TAR (4 * MIB)

enum {
    PROGRESS_STEP = 256
};

int scan_add_entry(struct scan *scan, const struct index_entry *entry)
{
    if (scan->entry_count++ % PROGRESS_STEP == 0)
        log_progress("indexing: %" PRIu64 " entries", scan->entry_count);
    struct slice rest = entry->path;
    if (path_skip_directory(&rest, slice_of(RESERVED_NAME))) {
        log_line("%.*s: left out, since the control files have that name", SLICE_ARG(entry->path));
        return 0;
    }
    return builder_add(scan->builder, entry, scan->error);
}

struct index_entry scan_entry_from_status(struct slice path, const struct stat *status)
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

struct index_object scan_describe_object(const struct scan *scan, const struct source_item *item,
                                         const struct scan_input *opening)
{
    const struct scan_options *options = scan->options;
    const struct source *source = scan->source;
    struct index_object object = {
        .size = opening ? opening->input->size : (uint64_t)item->status.st_size,
        .flags = options->portable ? INDEX_OBJECT_PORTABLE : 0,
    };
    if (options->anonymous_root && !source_is_remote(source))
        return object;
    object.file.stamp = opening ? opening->stamp : item->stamp;
    if (options->portable && opening)
        object.file.inode_id = source_is_remote(source)
                                   ? source_inode_id(source, item->path.data, item->stamp)
                                   : signature_inode_id(opening->fd);
    return object;
}

/* The earlier index's record of a loose file, if the file has not changed since. */
static const struct index_object *known_loose_file(const struct scan *scan,
                                                   const struct source_item *item)
{
    const struct index *previous = scan->options->previous;
    const struct index_node *file = previous ? index_find_file(previous, item->path) : NULL;
    const struct index_object *object = file ? index_object(previous, file->object) : NULL;
    if (!object || object->codec != CODEC_NONE || object->flags & INDEX_OBJECT_ARCHIVE)
        return NULL;
    return object->file.stamp == item->stamp ? object : NULL;
}

static int describe_loose_file(struct scan *scan, const struct source_item *item,
                               struct index_object *object)
{
    const struct index_object *known =
        scan->options->portable ? known_loose_file(scan, item) : NULL;
    *object = known ? *known : scan_describe_object(scan, item, NULL);
    if (known || !scan->options->portable)
        return 0;
    AUTO(scan_input_close) struct scan_input *opening = &scan->opening;
    TRY(scan_input_open(opening, scan->source, scan->options, item, scan->error));
    *object = scan_describe_object(scan, item, opening);
    return scan_input_fingerprint(opening, &object->file.fingerprint, scan->error);
}

static int add_loose_file(struct scan *scan, const struct source_item *item)
{
    struct index_object object;
    int result = describe_loose_file(scan, item, &object);
    if (result < 0)
        return result == -EBADMSG ? error_wrap(scan->error, -EIO, "%s", item->path.data) : result;
    struct index_entry entry = scan_entry_from_status(item->path, &item->status);
    entry.size = object.size;
    TRY(builder_add_object(scan->builder, item->path, item->tag, object, &entry.object,
                           scan->error));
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
        extsort_add(scan->linked_files, (struct slice){key, sizeof(identity) + item->path.size},
                    (struct slice){(const char *)&item->status, sizeof(item->status)});
    return result < 0 ? error_system(scan->error, result, "%s", scan->options->scratch_directory)
                      : 0;
}

/* Of one file's names, the first in byte order is the file and the others are links to it. */
static int add_linked_files(struct scan *scan)
{
    int result = extsort_finish(scan->linked_files);
    if (result < 0)
        return error_system(scan->error, result, "%s", scan->options->scratch_directory);
    struct slice first = slice_of("");
    for (struct extsort_record record; extsort_next(scan->linked_files, &record);) {
        struct slice path = slice_after(record.key, sizeof(struct file_identity));
        if (slice_starts_with(first, slice_first(record.key, sizeof(struct file_identity)))) {
            struct index_entry link = {
                .path = path,
                .link = slice_after(first, sizeof(struct file_identity)),
                .origin = INDEX_NONE,
                .object = INDEX_NONE,
            };
            TRY(scan_add_entry(scan, &link));
        } else {
            struct path terminated;
            TRY(path_set(&terminated, path));
            struct source_item item = {.path = path_slice(&terminated)};
            memcpy(&item.status, record.value.data, sizeof(item.status));
            item.stamp = signature_stamp(&item.status);
            TRY(add_loose_file(scan, &item));
            first = record.key;
        }
    }
    return 0;
}

/* A local file that cannot be read stays a file. A store that fails must not decide that. */
static int holds_tar(struct scan *scan, const struct source_item *item)
{
    if (known_loose_file(scan, item))
        return 0;
    AUTO(scan_input_close) struct scan_input *opening = &scan->opening;
    if (scan_input_open(opening, scan->source, scan->options, item, scan->error) < 0)
        return source_is_remote(scan->source) ? -ENOMEM : 0;
    opening->remote.no_readahead = true;
    bool is_tar = detect_compressed_tar(opening->input);
    if (opening->remote.failure < 0)
        return error_set(scan->error, opening->remote.failure, "%s: cannot be read",
                         item->path.data);
    return is_tar;
}

static enum archive_likelihood likelihood_of(const struct scan *scan,
                                             const struct source_item *item)
{
    if (scan->options->archives == ARCHIVES_FILES)
        return ARCHIVE_NEVER;
    return item->named_outright ? ARCHIVE_ALWAYS : detect_name(item->path);
}

/* Returns 1 for an archive. A link to a shard elsewhere counts, since download caches lay datasets
 * out that way; `item` then becomes the shard. */
static int is_archive(struct scan *scan, struct source_item *item)
{
    enum archive_likelihood likelihood = likelihood_of(scan, item);
    if (likelihood == ARCHIVE_NEVER)
        return 0;
    if (S_ISLNK(item->status.st_mode)) {
        if (!source_link_leads_out(scan->source, item->path.data, &item->status))
            return 0;
        item->stamp = signature_stamp(&item->status);
    }
    if (!S_ISREG(item->status.st_mode))
        return 0;
    return likelihood == ARCHIVE_ALWAYS ? 1 : holds_tar(scan, item);
}

/* Starts on what the visit will read first, unless an earlier scan spares it that. */
static uint64_t prefetch_item(void *context, const struct source_item *item)
{
    struct scan *scan = context;
    enum archive_likelihood likelihood = likelihood_of(scan, item);
    bool is_tar = likelihood == ARCHIVE_ALWAYS && !slice_ends_with_any_case(item->path, ".zip");
    uint64_t size = (uint64_t)item->status.st_size;
    bool is_read_whole =
        size <= CACHE_BLOCK && (scan->options->portable || likelihood != ARCHIVE_NEVER);
    if (size == 0 || scan->options->input_override.find ||
        (!is_tar && !is_read_whole && likelihood != ARCHIVE_PERHAPS) ||
        known_loose_file(scan, item) ||
        (scan->incremental && incremental_has_archive(scan->incremental, item->path, item->stamp)))
        return 0;
    AUTO(scan_input_close) struct scan_input *opening = &scan->opening;
    size = MIN(size, is_tar ? PREFETCHED_OF_TAR : CACHE_BLOCK);
    if (scan_input_open(opening, scan->source, scan->options, item, scan->error) == 0)
        object_input_hint(&opening->remote, 0, (uint32_t)size);
    return size;
}

static int add_item(void *context, const struct source_item *item)
{
    struct scan *scan = context;
    const struct stat *anonymous_root = scan->options->anonymous_root;
    if (!anonymous_root)
        scan->state += scan_item_state(scan->source, item);
    struct source_item archive = *item;
    int found = is_archive(scan, &archive);
    if (found != 0)
        return found < 0 ? found : scan_add_archive(scan, &archive);
    if (S_ISREG(item->status.st_mode) && item->status.st_nlink > 1 && !item->named_outright)
        return defer_linked_file(scan, item);
    if (S_ISREG(item->status.st_mode))
        return add_loose_file(scan, item);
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
    AUTO(incremental_free) struct incremental *incremental = NULL;
    if (options->previous)
        TRY(incremental_create(options->previous, builder, &incremental, error));
    AUTO(extsort_free) struct extsort *linked_files = NULL;
    int result = extsort_create(options->scratch_directory, LINKED_RUN_BYTES, &linked_files);
    if (result < 0)
        return error_system(error, result, "%s", options->scratch_directory);
    struct scan scan = {
        .source = source,
        .options = options,
        .builder = builder,
        .error = error,
        .incremental = incremental,
        .linked_files = linked_files,
    };
    struct source_visitor visitor = {add_item, &scan, options->excluded_directory, prefetch_item};
    TRY(source_list(source, &visitor, error));
    if (scan.damaged_count > 0)
        return report_damage(&scan);
    *state = scan.state;
    if (incremental && !options->needs_entries &&
        scan.state == index_header(options->previous)->state)
        return SCAN_UNCHANGED;
    TRY(add_linked_files(&scan));
    return incremental ? incremental_add_members(incremental, error) : 0;
}
