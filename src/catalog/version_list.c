#include "catalog/version_list.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "index/format.h"

#define HEADING "batchfs versions "

enum {
    FORMAT_VERSION = 1,
    DIGEST_DIGITS = 16,
};

static bool parse_line(struct slice line, uint32_t previous, struct version_list_entry *entry)
{
    int64_t number;
    int64_t size;
    if (!slice_to_integer(slice_split(&line, ' '), &number) || number <= previous ||
        number >= UINT32_MAX || !slice_to_integer(slice_split(&line, ' '), &size) || size <= 0 ||
        line.size != DIGEST_DIGITS)
        return false;
    char digits[DIGEST_DIGITS + 1] = {0};
    memcpy(digits, line.data, line.size);
    *entry =
        (struct version_list_entry){(uint32_t)number, (uint64_t)size, strtoull(digits, NULL, 16)};
    return strspn(digits, "0123456789abcdef") == DIGEST_DIGITS;
}

int version_list_parse(struct slice text, struct buffer *entries)
{
    int64_t format;
    slice_skip(&text, UTF8_BOM);
    if (!slice_skip(&text, HEADING))
        return -ENOENT;
    if (!slice_to_integer(slice_trim(slice_split(&text, '\n')), &format))
        return -EBADMSG;
    if (format > FORMAT_VERSION)
        return -ENOTSUP;
    for (struct version_list_entry entry = {0}; text.size > 0;) {
        struct slice line = slice_trim(slice_split(&text, '\n'));
        if (line.size == 0)
            continue;
        if (!parse_line(line, entry.number, &entry))
            return -EBADMSG;
        TRY(buffer_append(entries, &entry, sizeof(entry)));
    }
    return 0;
}

int version_list_format(const struct buffer *entries, struct buffer *text)
{
    char line[64];
    snprintf(line, sizeof(line), HEADING "%d\n", FORMAT_VERSION);
    TRY(buffer_append_string(text, line));
    for (size_t i = 0; i < version_list_count(entries); i++) {
        const struct version_list_entry *entry = version_list_at(entries, i);
        snprintf(line, sizeof(line), "%" PRIu32 " %" PRIu64 " %016" PRIx64 "\n", entry->number,
                 entry->size, entry->digest);
        TRY(buffer_append_string(text, line));
    }
    return 0;
}

int version_list_describe(int directory_fd, const char *path, uint32_t number,
                          struct version_list_entry *entry)
{
    AUTO(close) int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    struct index_trailer trailer;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    uint64_t size = (uint64_t)status.st_size;
    if (size < sizeof(trailer) ||
        file_read_at(fd, &trailer, sizeof(trailer), size - sizeof(trailer)) != sizeof(trailer))
        return -EBADMSG;
    *entry = (struct version_list_entry){number, size, trailer.digest};
    return 0;
}
