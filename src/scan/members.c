/* Puts one archive's members in the tree. */
#include "base/log.h"
#include "base/number.h"
#include "scan/archive.h"
#include "scan/detect.h"
#include "scan/scanner.h"

struct archive {
    struct scan *scan;
    struct slice path;
    struct slice prefix; /* where its root is in the tree */
    uint32_t object;
    uint32_t content; /* the object that a tar's offsets count in */
};

static int place(const struct archive *archive, struct slice *name, struct path *placed)
{
    if (path_set(placed, archive->prefix) < 0 || path_append_confined(placed, *name) < 0)
        return error_set(archive->scan->error, -EBADMSG, "%.*s...: path is longer than %d bytes",
                         SLICE_ARG(slice_at_most(*name, 200)), PATH_LIMIT);
    *name = path_slice(placed);
    return 0;
}

static bool has_own_directory(const struct scan *scan)
{
    return scan->options->archives == ARCHIVES_DIRS && scan->source->kind != SOURCE_FILE;
}

static int add_compressed(const struct archive *archive, struct index_object compressed,
                          uint32_t *number)
{
    compressed.compressed.container = archive->object;
    return builder_add_object(archive->scan->builder, slice_of(""), NULL, compressed, number,
                              archive->scan->error);
}

static int add_member(void *context, struct index_entry *member,
                      const struct index_object *compression)
{
    struct archive *archive = context;
    struct scan *scan = archive->scan;
    struct path path;
    struct path link;
    TRY(place(archive, &member->path, &path));
    if (member->mode == 0)
        TRY(place(archive, &member->link, &link));
    if (S_ISDIR(member->mode))
        member->size = DIRECTORY_SIZE;

    if (path.size == archive->prefix.size) {
        if (!S_ISDIR(member->mode))
            log_line("%s: a member with no name is left out", archive->path.data);
        /* A merged archive's `./` must not restyle the directory that holds the archive. */
        if (!S_ISDIR(member->mode) ||
            (!has_own_directory(scan) && scan->source->kind != SOURCE_FILE))
            return 0;
    }
    member->origin = archive->object;
    member->object = S_ISREG(member->mode) ? archive->content : archive->object;
    if (compression)
        TRY(add_compressed(archive, *compression, &member->object));
    return scan_add_entry(scan, member);
}

static int add_own_directory(struct scan *scan, struct slice path, const struct stat *status)
{
    struct index_entry directory = scan_entry_from_status(path, status);
    mode_t readers = status->st_mode & 0444;
    directory.mode = S_IFDIR | S_IWUSR | readers | readers >> 2;
    directory.size = DIRECTORY_SIZE;
    return scan_add_entry(scan, &directory);
}

static int read_compressed_tar(struct archive *archive, enum codec codec, struct input *file,
                               const struct member_visitor *visitor)
{
    struct scan *scan = archive->scan;
    AUTO(decoder_free) struct decoder *decoder = NULL;
    struct index_object compressed = {
        .compressed = {.size = file->size, .container = archive->object},
        .codec = (uint8_t)codec,
    };
    TRY(add_compressed(archive, compressed, &archive->content));
    TRY(decoder_create(codec, file, 0, file->size, &decoder, scan->error));
    TRY(tar_scan(decoder_input(decoder), visitor, scan->error));
    compressed.size = decoder_position(decoder);
    return builder_replace_object(scan->builder, archive->content, &compressed, scan->error);
}

static int read_members(struct archive *archive, struct scan_input *opening,
                        const struct stat *status)
{
    struct scan *scan = archive->scan;
    struct member_visitor visitor = {add_member,         archive,
                                     archive->path.data, status->st_uid,
                                     status->st_gid,     source_is_remote(scan->source)};
    struct input *file = opening->input;
    struct archive_format format;
    opening->remote.no_readahead = slice_ends_with_any_case(archive->path, ".zip");
    TRY(detect_content(file, &format, scan->error));
    opening->remote.no_readahead = false;
    if (format.is_zip) {
        opening->remote.run_start = file->size;
        return zip_scan(file, opening->second, &visitor, scan->error);
    }
    if (format.codec != CODEC_NONE)
        return read_compressed_tar(archive, format.codec, file, &visitor);
    return tar_scan(file, &visitor, scan->error);
}

/* The fingerprint comes last, when what it samples is in the cache. */
static int read_archive(struct scan *scan, const struct source_item *item)
{
    AUTO(scan_input_close) struct scan_input *opening = &scan->opening;
    TRY(scan_input_open(opening, scan->source, scan->options, item, scan->error));
    struct index_object object = scan_describe_object(scan, item, opening);
    object.flags |= INDEX_OBJECT_ARCHIVE;

    struct slice path = item->path;
    struct archive archive = {scan, path, has_own_directory(scan) ? path : path_parent(path), 0, 0};
    TRY(builder_add_object(scan->builder, path, item->tag, object, &archive.object, scan->error));
    archive.content = archive.object;
    int result = read_members(&archive, opening, &item->status);
    if (result == 0)
        result = scan_input_fingerprint(opening, &object.file.fingerprint, scan->error);
    if (result == -EBADMSG)
        object_input_evict(&opening->remote);
    if (result == -ESTALE || scan_input_has_changed(opening))
        return error_set(scan->error, -EBADMSG, "changed while it was being indexed");
    TRY(result);
    return builder_set_fingerprint(scan->builder, archive.object, object.file.fingerprint,
                                   scan->error);
}

int scan_add_archive(struct scan *scan, const struct source_item *item)
{
    if (has_own_directory(scan))
        TRY(add_own_directory(scan, item->path, &item->status));
    int result = scan->incremental ? incremental_take_archive(scan->incremental, item->path,
                                                              item->stamp, scan->error)
                                   : 0;
    if (result != 0)
        return MIN(result, 0);

    result = read_archive(scan, item);
    /* A reader's failure has the path already. */
    if (result < 0 && (result == -EBADMSG || scan->opening.remote.failure == 0))
        error_prepend(scan->error, "%s", item->path.data);
    if (result != -EBADMSG)
        return result;
    if (scan->damaged_count++ > 0)
        log_line("%s", scan->last_damage.message);
    scan->last_damage = *scan->error;
    return 0;
}
