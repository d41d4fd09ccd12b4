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

static bool parse_line(struct text line, uint32_t previous, struct catalogue_entry *entry)
{
    int64_t number;
    int64_t size;
    if (!text_to_integer(text_split(&line, ' '), &number) || number <= previous ||
        number >= UINT32_MAX || !text_to_integer(text_split(&line, ' '), &size) || size <= 0 ||
        line.size != DIGEST_DIGITS)
        return false;
    char digits[DIGEST_DIGITS + 1] = {0};
    memcpy(digits, line.data, line.size);
    *entry = (struct catalogue_entry){(uint32_t)number, (uint64_t)size, strtoull(digits, NULL, 16)};
    return strspn(digits, "0123456789abcdef") == DIGEST_DIGITS;
}

int catalogue_parse(struct text text, struct buffer *entries)
{
    int64_t format;
    text_skip(&text, UTF8_BOM);
    if (!text_skip(&text, HEADING))
        return -ENOENT;
    if (!text_to_integer(text_trim(text_split(&text, '\n')), &format))
        return -EBADMSG;
    if (format > FORMAT_VERSION)
        return -ENOTSUP;
    for (struct catalogue_entry entry = {0}; text.size > 0;) {
        struct text line = text_trim(text_split(&text, '\n'));
        if (line.size == 0)
            continue;
        if (!parse_line(line, entry.number, &entry))
            return -EBADMSG;
        TRY(buffer_append(entries, &entry, sizeof(entry)));
    }
    return 0;
}

int catalogue_format(const struct buffer *entries, struct buffer *text)
{
    char line[64];
    snprintf(line, sizeof(line), HEADING "%d\n", FORMAT_VERSION);
    TRY(buffer_append_string(text, line));
    for (size_t i = 0; i < catalogue_count(entries); i++) {
        const struct catalogue_entry *entry = catalogue_at(entries, i);
        snprintf(line, sizeof(line), "%" PRIu32 " %" PRIu64 " %016" PRIx64 "\n", entry->number,
                 entry->size, entry->digest);
        TRY(buffer_append_string(text, line));
    }
    return 0;
}

int catalogue_describe(const char *path, uint32_t number, struct catalogue_entry *entry)
{
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    struct index_trailer trailer;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    uint64_t size = (uint64_t)status.st_size;
    if (size < sizeof(trailer) ||
        file_read_at(fd, &trailer, sizeof(trailer), size - sizeof(trailer)) != sizeof(trailer))
        return -EBADMSG;
    *entry = (struct catalogue_entry){number, size, trailer.digest};
    return 0;
}
