#include "scan/zip_fields.h"

#include "base/endian.h"
#include "base/number.h"
#include "format/codec.h"

enum {
    DOS_READ_ONLY = 0x01,
    DOS_DIRECTORY = 0x10,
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

int zip_extent(const struct zip_header *header, struct zip_extent *extent)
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

int zip_name(const struct zip_header *header, struct buffer *name)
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

mode_t zip_mode(const struct zip_header *header, struct slice name)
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

time_t zip_mtime(const struct zip_header *header)
{
    struct slice field = find_extra(header, ZIP_EXTRA_TIME);
    if (field.size >= 5 && field.data[0] & 1)
        return load_le32(field.data + 1);
    field = find_extra(header, ZIP_EXTRA_OLD_UNIX);
    if (field.size >= 8)
        return load_le32(field.data + 4);

    int date = header->fixed.member.date;
    int time = header->fixed.member.time;
    struct tm parts = {
        .tm_year = 80 + (date >> 9),
        .tm_mon = MAX(date >> 5 & 15, 1) - 1,
        .tm_mday = MAX(date & 31, 1),
        .tm_hour = time >> 11,
        .tm_min = time >> 5 & 63,
        .tm_sec = (time & 31) * 2,
    };
    return timegm(&parts);
}
