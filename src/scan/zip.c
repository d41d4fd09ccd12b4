/* Reads a zip by its central directory, so data descriptors need no handling. */
#include <inttypes.h>

#include "base/endian.h"
#include "base/number.h"
#include "format/zip_format.h"
#include "scan/formats.h"

enum {
    /* How much longer than its central one a member's local header usually is, at most. */
    LOCAL_EXTRA_ALLOWANCE = 64,
    DOS_READ_ONLY = 0x01,
    DOS_DIRECTORY = 0x10,
};

struct zip_header {
    struct zip_central fixed;
    struct slice name;
    struct slice extra;
};

struct zip_extent {
    uint64_t size;
    uint64_t compressed_size;
    uint64_t local_offset;
};

struct zip {
    struct input *directory;
    struct input *members;
    const struct member_visitor *visitor;
    struct error *error;
    uint64_t prefix; /* bytes before the archive that its offsets do not count */
    uint64_t directory_start;
    uint64_t directory_end;
    uint64_t stated_count;
    struct buffer record;
    struct buffer name;
    char link[PATH_LIMIT + 1];
};

static const struct method {
    uint16_t number;
    enum codec codec;
    const char *unsupported;
} methods[] = {
    {0, CODEC_NONE, NULL},      {8, CODEC_DEFLATE, NULL},     {12, CODEC_BZIP2, NULL},
    {93, CODEC_ZSTD, NULL},     {95, CODEC_XZ, NULL},         {1, CODEC_NONE, "shrink"},
    {6, CODEC_NONE, "implode"}, {9, CODEC_NONE, "deflate64"}, {14, CODEC_NONE, "LZMA"},
    {98, CODEC_NONE, "PPMd"},
};

static struct slice find_extra(const struct zip_header *header, uint16_t tag)
{
    for (struct slice rest = header->extra; rest.size >= 4;) {
        struct slice field = slice_first(slice_after(rest, 4), load_le16(rest.data + 2));
        if (field.size > rest.size - 4)
            break;
        if (load_le16(rest.data) == tag)
            return field;
        rest = slice_after(rest, 4 + field.size);
    }
    return slice_of("");
}

static bool widen(uint32_t narrow, struct slice *wide_values, uint64_t *value)
{
    *value = narrow;
    if (narrow != UINT32_MAX)
        return true;
    if (wide_values->size < sizeof(*value))
        return false;
    *value = load_le64(wide_values->data);
    *wide_values = slice_after(*wide_values, sizeof(*value));
    return *value <= INT64_MAX;
}

/* Fails with -EBADMSG when a zip64 field is wanted and missing. */
static int read_extent(const struct zip_header *header, struct zip_extent *extent)
{
    struct slice wide = find_extra(header, ZIP_EXTRA_ZIP64);
    bool complete = widen(header->fixed.member.size, &wide, &extent->size) &&
                    widen(header->fixed.member.compressed_size, &wide, &extent->compressed_size) &&
                    widen(header->fixed.local_offset, &wide, &extent->local_offset);
    return complete ? 0 : -EBADMSG;
}

static bool made_on_unix(const struct zip_header *header)
{
    return header->fixed.host == ZIP_HOST_UNIX || header->fixed.host == ZIP_HOST_MACOS;
}

/* Info-ZIP's second name counts only while its CRC shows that the first was not changed. */
static bool find_unicode_path(const struct zip_header *header, struct slice *name)
{
    struct slice field = find_extra(header, ZIP_EXTRA_UNICODE_PATH);
    if (field.size <= 5 || field.data[0] != 1 ||
        load_le32(field.data + 1) != codec_crc32(0, header->name.data, header->name.size))
        return false;
    *name = slice_after(field, 5);
    return true;
}

/* Recandidates `name` with the member's name as unzip would write it. */
static int read_name(const struct zip_header *header, struct buffer *name)
{
    struct slice stored = header->name;
    name->size = 0;
    /* Unix tools store names as they are. Others may write UTF-8 without saying so, and CP437 text
     * is hardly ever valid UTF-8. */
    if (find_unicode_path(header, &stored) || header->fixed.member.flags & ZIP_FLAG_UTF8 ||
        made_on_unix(header) || slice_is_utf8(stored))
        TRY(buffer_append(name, stored.data, stored.size));
    else
        TRY(buffer_append_as_utf8(name, stored, "CP437"));

    name->size = strnlen(buffer_slice(name).data, name->size);
    for (size_t i = 0; i < name->size && !made_on_unix(header); i++) {
        if (name->data[i] == '\\')
            name->data[i] = '/';
    }
    return 0;
}

static mode_t mode_of(const struct zip_header *header, struct slice name)
{
    uint32_t attributes = header->fixed.attributes;
    mode_t unix_mode = made_on_unix(header) ? attributes >> 16 : 0;
    mode_t permissions = unix_mode & 0777;
    bool marked_directory = unix_mode != 0 ? S_ISDIR(unix_mode) : attributes & DOS_DIRECTORY;
    if (slice_ends_with_any_case(name, "/") || (marked_directory && header->fixed.member.size == 0))
        return S_IFDIR | (unix_mode != 0 ? permissions : 0755);
    if (S_ISLNK(unix_mode))
        return S_IFLNK | 0777;
    if (unix_mode != 0)
        return S_IFREG | permissions;
    return S_IFREG | (attributes & DOS_READ_ONLY ? 0444 : 0644);
}

/* A DOS time has no zone. It is taken as UTC, so that it is the same on every machine. */
static time_t mtime_of(const struct zip_header *header)
{
    struct slice field = find_extra(header, ZIP_EXTRA_TIME);
    if (field.size >= 5 && field.data[0] & 1)
        return load_le32(field.data + 1);
    field = find_extra(header, ZIP_EXTRA_OLD_UNIX);
    if (field.size >= 8)
        return load_le32(field.data + 4);

    int date = header->fixed.member.date;
    int time = header->fixed.member.time;
    struct tm fields = {
        .tm_year = 80 + (date >> 9),
        .tm_mon = MAX(date >> 5 & 15, 1) - 1,
        .tm_mday = MAX(date & 31, 1),
        .tm_hour = time >> 11,
        .tm_min = time >> 5 & 63,
        .tm_sec = (time & 31) * 2,
    };
    return timegm(&fields);
}

static int damaged(const struct zip *zip, uint64_t offset, const char *what)
{
    return error_set(zip->error, -EBADMSG, "damaged at byte %" PRIu64 ": %s", offset, what);
}

static int read_exactly(struct input *input, void *data, size_t size, uint64_t offset,
                        struct error *error)
{
    ssize_t count = input->read_at(input, data, size, offset, error);
    if (count >= 0 && (size_t)count < size)
        return error_set(error, -EBADMSG, "cut off at byte %" PRIu64, input->size);
    return count < 0 ? (int)count : 0;
}

/* Only a comment follows the end record, so it lies in the last 64 KiB. Returns 1 if it is there.
 */
static int find_end(struct input *input, struct zip_end *end, uint64_t *offset, struct error *error)
{
    char tail[sizeof(*end) + UINT16_MAX];
    size_t size = MIN(input->size, sizeof(tail));
    TRY(read_exactly(input, tail, size, input->size - size, error));
    for (size_t after = size; after >= sizeof(*end); after--) {
        memcpy(end, tail + after - sizeof(*end), sizeof(*end));
        *offset = input->size - size + after - sizeof(*end);
        if (end->magic == ZIP_END_MAGIC && end->comment_size <= size - after)
            return 1;
    }
    return 0;
}

/* Recandidates `end`, and moves `*offset` to it, if the archive has a zip64 end record. */
static int find_zip64_end(struct zip *zip, struct zip64_end *end, uint64_t *offset)
{
    struct zip64_locator locator;
    if (*offset < sizeof(locator) + sizeof(*end))
        return 0;
    TRY(read_exactly(zip->directory, &locator, sizeof(locator), *offset - sizeof(locator),
                     zip->error));
    if (locator.magic != ZIP64_LOCATOR_MAGIC)
        return 0;
    /* A prefix makes the locator's offset wrong, so its usual position is tried first. */
    const uint64_t candidates[] = {*offset - sizeof(locator) - sizeof(*end),
                                   MIN(locator.end_offset, *offset)};
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        TRY(read_exactly(zip->directory, end, sizeof(*end), candidates[i], zip->error));
        if (end->magic == ZIP64_END_MAGIC) {
            *offset = candidates[i];
            return 0;
        }
    }
    return damaged(zip, *offset, "the zip64 end record is missing");
}

static int find_directory(struct zip *zip)
{
    struct zip_end narrow;
    uint64_t offset = 0;
    int found = find_end(zip->directory, &narrow, &offset, zip->error);
    TRY(found);
    if (!found)
        return error_set(zip->error, -EBADMSG,
                         "cut off at byte %" PRIu64 ", before the zip's directory ends",
                         zip->directory->size);
    struct zip64_end end = {
        .disk = narrow.disk,
        .count = narrow.count,
        .directory_size = narrow.directory_size,
        .directory_offset = narrow.directory_offset,
    };
    TRY(find_zip64_end(zip, &end, &offset));
    if (end.disk != 0)
        return error_set(zip->error, -EBADMSG, "a zip split into several files is not supported");
    if (!range_fits(end.directory_offset, end.directory_size, offset))
        return damaged(zip, offset, "the zip's directory does not fit");
    zip->directory_end = offset;
    zip->directory_start = offset - end.directory_size;
    zip->prefix = zip->directory_start - end.directory_offset;
    zip->stated_count = end.count;
    return 0;
}

static int find_codec(const struct zip *zip, const struct zip_member *member, enum codec *codec)
{
    if (member->flags & ZIP_FLAG_ENCRYPTED)
        return error_set(zip->error, -EBADMSG, "it is encrypted, and encryption is not supported");
    const char *name = "unknown";
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (methods[i].number != member->method)
            continue;
        *codec = methods[i].codec;
        name = methods[i].unsupported;
    }
    if (!name)
        return 0;
    return error_set(zip->error, -EBADMSG, "compression method %u (%s) is not supported",
                     member->method, name);
}

static int find_data(struct zip *zip, const struct zip_extent *extent, bool is_deferred,
                     uint64_t *offset)
{
    struct zip_local local = {.magic = ZIP_LOCAL_MAGIC};
    uint64_t start = zip->prefix + extent->local_offset;
    if (!range_fits(start, sizeof(local), zip->directory_start))
        return damaged(zip, zip->directory_start, "its header lies outside the archive");
    if (!is_deferred)
        TRY(read_exactly(zip->members, &local, sizeof(local), start, zip->error));
    *offset = start + sizeof(local) + local.member.name_size + local.member.extra_size;
    if (local.magic != ZIP_LOCAL_MAGIC)
        return damaged(zip, start, "its header is missing");
    if (!range_fits(*offset, extent->compressed_size, zip->directory_start))
        return damaged(zip, start, "its data lies outside the archive");
    if (is_deferred)
        *offset = start;
    return 0;
}

static int read_link(struct zip *zip, const struct index_object *content, struct slice *link)
{
    if (content->size > PATH_LIMIT)
        return damaged(zip, content->compressed.offset,
                       "the link's target is longer than 4096 bytes");
    if (content->codec == CODEC_NONE) {
        TRY(read_exactly(zip->members, zip->link, content->size, content->compressed.offset,
                         zip->error));
    } else {
        AUTO(decoder_free) struct decoder *decoder = NULL;
        TRY(decoder_create(content->codec, zip->members, content->compressed.offset,
                           content->compressed.size, &decoder, zip->error));
        TRY(read_exactly(decoder_input(decoder), zip->link, content->size, 0, zip->error));
    }
    *link = (struct slice){zip->link, strnlen(zip->link, content->size)};
    return 0;
}

static int locate_content(struct zip *zip, const struct zip_header *header, uint64_t header_offset,
                          bool is_deferred, struct index_object *content)
{
    struct zip_extent extent;
    enum codec codec = CODEC_NONE;
    uint64_t offset = 0;
    if (read_extent(header, &extent) < 0)
        return damaged(zip, header_offset, "its zip64 sizes are missing");
    TRY(find_codec(zip, &header->fixed.member, &codec));
    TRY(find_data(zip, &extent, is_deferred, &offset));
    if (codec == CODEC_NONE && extent.size != extent.compressed_size)
        return damaged(zip, header_offset, "it is stored, but its two sizes differ");
    if (extent.size == 0 && header->fixed.member.crc != 0)
        return damaged(zip, header_offset, "it expands past its stated size of 0");
    *content = (struct index_object){
        .size = extent.size,
        .compressed = {.offset = offset,
                       .size = extent.compressed_size,
                       .crc = header->fixed.member.crc},
        .codec = extent.size > 0 ? (uint8_t)codec : CODEC_NONE,
        .flags = INDEX_OBJECT_MEMBER,
    };
    if (is_deferred && extent.size > 0) {
        content->flags |= INDEX_OBJECT_ZIP_LOCAL_OFFSET;
        content->codec = codec == CODEC_NONE ? CODEC_STORED : (uint8_t)codec;
        content->compressed.header_size = sizeof(struct zip_local) + header->name.size +
                                          header->extra.size + LOCAL_EXTRA_ALLOWANCE;
    }
    return 0;
}

static int visit_member(struct zip *zip, const struct zip_header *header, uint64_t header_offset)
{
    int result = read_name(header, &zip->name);
    if (result < 0)
        return error_system(zip->error, result, "decoding the name at byte %" PRIu64,
                            header_offset);
    struct slice name = buffer_slice(&zip->name);
    struct index_entry member = {
        .path = name,
        .mode = mode_of(header, name),
        .uid = zip->visitor->uid,
        .gid = zip->visitor->gid,
        .mtime.tv_sec = mtime_of(header),
    };
    struct index_object content = {0};
    if (!S_ISDIR(member.mode))
        result = locate_content(zip, header, header_offset,
                                zip->visitor->avoids_seeks && !S_ISLNK(member.mode), &content);
    if (result == 0 && S_ISLNK(member.mode))
        result = read_link(zip, &content, &member.link);
    if (result < 0)
        return error_wrap(zip->error, result, "%.*s", SLICE_ARG(slice_at_most(name, 1000)));

    bool is_compressed = S_ISREG(member.mode) && content.codec != CODEC_NONE;
    member.size = content.size;
    member.offset = is_compressed ? 0 : content.compressed.offset;
    return zip->visitor->visit(zip->visitor->context, &member, is_compressed ? &content : NULL);
}

static int read_header(struct zip *zip, uint64_t *offset, struct zip_header *header)
{
    TRY(read_exactly(zip->directory, &header->fixed, sizeof(header->fixed), *offset, zip->error));
    size_t name_size = header->fixed.member.name_size;
    size_t extra_size = header->fixed.member.extra_size;
    size_t whole = sizeof(header->fixed) + name_size + extra_size + header->fixed.comment_size;
    if (header->fixed.magic != ZIP_CENTRAL_MAGIC || !range_fits(*offset, whole, zip->directory_end))
        return damaged(zip, *offset, "not an entry of the zip's directory");
    zip->record.size = 0;
    char *record = buffer_extend(&zip->record, name_size + extra_size);
    if (!record)
        return error_no_memory(zip->error);
    TRY(read_exactly(zip->directory, record, zip->record.size, *offset + sizeof(header->fixed),
                     zip->error));
    header->name = (struct slice){record, name_size};
    header->extra = (struct slice){record + name_size, extra_size};
    *offset += whole;
    return 0;
}

static int read_directory(struct zip *zip)
{
    TRY(find_directory(zip));
    uint64_t count = 0;
    for (uint64_t offset = zip->directory_start; offset < zip->directory_end; count++) {
        struct zip_header header;
        uint64_t header_offset = offset;
        TRY(read_header(zip, &offset, &header));
        TRY(visit_member(zip, &header, header_offset));
    }
    /* Writers that lack zip64 let the count wrap, or stick at its largest. */
    if ((uint16_t)count != (uint16_t)zip->stated_count &&
        !(zip->stated_count == UINT16_MAX && count > UINT16_MAX))
        return damaged(zip, zip->directory_end,
                       "the zip's directory has the wrong number of entries");
    return 0;
}

static int scan(struct input *directory, struct input *members,
                const struct member_visitor *visitor, struct error *error)
{
    struct zip zip = {
        .directory = directory, .members = members, .visitor = visitor, .error = error};
    int result = read_directory(&zip);
    buffer_release(&zip.record);
    buffer_release(&zip.name);
    return result;
}

static bool has_signature(struct slice head)
{
    return head.size >= sizeof(uint32_t) && load_le32(head.data) == ZIP_LOCAL_MAGIC;
}

/* An empty zip, or one behind a prefix, is known only by its end. */
static int probe(struct input *input, struct slice head, struct error *error)
{
    (void)head;
    struct zip_end end;
    uint64_t offset;
    return find_end(input, &end, &offset, error);
}

const struct archive_format zip_format = {
    .name = "zip",
    .suffixes = (const char *const[]){".zip", NULL},
    .has_signature = has_signature,
    .probe = probe,
    .scan = scan,
};
