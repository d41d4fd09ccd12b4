/* Reads a zip by its central directory, so data descriptors need no handling. */
#include <inttypes.h>

#include "base/number.h"
#include "scan/archive.h"
#include "scan/zip_fields.h"

enum {
    /* How much longer than its central one a member's local header usually is, at most. */
    LOCAL_EXTRA_ALLOWANCE = 64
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

int zip_has_end_record(struct input *input, struct error *error)
{
    struct zip_end end;
    uint64_t offset;
    return find_end(input, &end, &offset, error);
}

/* Replaces `end`, and moves `*offset` to it, if the archive has a zip64 end record. */
static int find_zip64_end(struct zip *zip, struct zip64_end *end, uint64_t *offset)
{
    struct zip64_locator locator;
    if (*offset < sizeof(locator) + sizeof(*end))
        return 0;
    TRY(read_exactly(zip->directory, &locator, sizeof(locator), *offset - sizeof(locator),
                     zip->error));
    if (locator.magic != ZIP64_LOCATOR_MAGIC)
        return 0;
    /* A prefix makes the locator's offset wrong, so its usual place is tried first. */
    const uint64_t places[] = {*offset - sizeof(locator) - sizeof(*end),
                               MIN(locator.end_offset, *offset)};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        TRY(read_exactly(zip->directory, end, sizeof(*end), places[i], zip->error));
        if (end->magic == ZIP64_END_MAGIC) {
            *offset = places[i];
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
    if (zip_extent(header, &extent) < 0)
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
    int result = zip_name(header, &zip->name);
    if (result < 0)
        return error_system(zip->error, result, "decoding the name at byte %" PRIu64,
                            header_offset);
    struct slice name = buffer_slice(&zip->name);
    struct index_entry member = {
        .path = name,
        .mode = zip_mode(header, name),
        .uid = zip->visitor->uid,
        .gid = zip->visitor->gid,
        .mtime.tv_sec = zip_mtime(header),
    };
    struct index_object content = {0};
    if (!S_ISDIR(member.mode))
        result =
            locate_content(zip, header, header_offset,
                           zip->visitor->reads_only_directory && !S_ISLNK(member.mode), &content);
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

int zip_scan(struct input *directory, struct input *members, const struct member_visitor *visitor,
             struct error *error)
{
    struct zip zip = {
        .directory = directory, .members = members, .visitor = visitor, .error = error};
    int result = read_directory(&zip);
    buffer_release(&zip.record);
    buffer_release(&zip.name);
    return result;
}
