#include "format/tar_writer.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/number.h"

#define LONG_DIGITS 11
#define SHORT_DIGITS 7
#define NAME_SIZE sizeof(((struct tar_header *)0)->name)
#define PREFIX_SIZE sizeof(((struct tar_header *)0)->prefix)

/* The size of the part of `name` that goes in the prefix field, or -1 if ustar cannot hold it. */
static ptrdiff_t prefix_size(struct slice name)
{
    if (name.size <= NAME_SIZE)
        return 0;
    const char *slash = memchr(name.data + name.size - NAME_SIZE - 1, '/', NAME_SIZE);
    return slash && (size_t)(slash - name.data) <= PREFIX_SIZE ? slash - name.data : -1;
}

static bool fits_octal(int64_t value, size_t digits)
{
    return value >= 0 && value >> 3 * digits == 0;
}

/* With no `records`, these two only measure. */
static size_t write_record(char *records, size_t used, const char *key, struct slice value)
{
    size_t bare = strlen(key) + value.size + strlen(" =\n");
    size_t size = bare + 1;
    while (size != bare + (size_t)snprintf(NULL, 0, "%zu", size))
        size++;
    if (records) {
        int lead = sprintf(records + used, "%zu %s=", size, key);
        memcpy(records + used + lead, value.data, value.size);
        records[used + size - 1] = '\n';
    }
    return used + size;
}

static size_t write_record_if_large(char *records, size_t used, const char *key, int64_t value,
                                    size_t room)
{
    if (fits_octal(value, room))
        return used;
    char digits[24];
    snprintf(digits, sizeof(digits), "%" PRId64, value);
    return write_record(records, used, key, slice_of(digits));
}

static size_t write_records(const struct tar_member *member, char *records)
{
    size_t used = 0;
    if (prefix_size(member->name) < 0)
        used = write_record(records, used, "path", member->name);
    if (member->link.size > NAME_SIZE)
        used = write_record(records, used, "linkpath", member->link);
    used = write_record_if_large(records, used, "size", (int64_t)member->size, LONG_DIGITS);
    used = write_record_if_large(records, used, "mtime", member->mtime, LONG_DIGITS);
    used = write_record_if_large(records, used, "uid", member->uid, SHORT_DIGITS);
    return write_record_if_large(records, used, "gid", member->gid, SHORT_DIGITS);
}

static void write_octal(char *field, size_t digits, int64_t value)
{
    uint64_t rest = fits_octal(value, digits) ? (uint64_t)value : 0;
    for (size_t i = digits; i-- > 0; rest >>= 3)
        field[i] = (char)('0' + (rest & 7));
}

static void write_names(const struct tar_member *member, struct tar_header *header)
{
    struct slice name = member->name;
    ptrdiff_t prefix = prefix_size(name);
    if (prefix > 0) {
        memcpy(header->prefix, name.data, (size_t)prefix);
        name = slice_after(name, (size_t)prefix + 1);
    }
    /* A cut name that ended in a slash would pass for a directory's. */
    if (name.size > NAME_SIZE)
        name.size = NAME_SIZE - (name.data[NAME_SIZE - 1] == '/');
    memcpy(header->name, name.data, name.size);
    if (member->link.size > 0)
        memcpy(header->link, member->link.data, MIN(member->link.size, NAME_SIZE));
}

static void write_header(const struct tar_member *member, char type, struct tar_header *header)
{
    static const struct tar_header blank = {
        .checksum = {' ', ' ', ' ', ' ', ' ', ' ', ' ', ' '},
        .magic = TAR_POSIX_MAGIC,
        .version = {'0', '0'},
    };
    *header = blank;
    header->type = type;
    write_names(member, header);
    write_octal(header->mode, SHORT_DIGITS, member->mode & 07777);
    write_octal(header->uid, SHORT_DIGITS, member->uid);
    write_octal(header->gid, SHORT_DIGITS, member->gid);
    write_octal(header->size, LONG_DIGITS, (int64_t)member->size);
    write_octal(header->mtime, LONG_DIGITS, member->mtime);

    unsigned sum = 0;
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum += ((const unsigned char *)header)[i];
    write_octal(header->checksum, 6, sum);
    header->checksum[6] = '\0';
}

static char type_of(mode_t mode)
{
    if (S_ISDIR(mode))
        return TAR_DIRECTORY;
    if (S_ISLNK(mode))
        return TAR_SYMLINK;
    return S_ISFIFO(mode) ? TAR_FIFO : TAR_FILE;
}

size_t tar_header_size(const struct tar_member *member)
{
    size_t records = write_records(member, NULL);
    return TAR_BLOCK + (records > 0 ? TAR_BLOCK + round_up(records, TAR_BLOCK) : 0);
}

void tar_header_write(const struct tar_member *member, char *blocks)
{
    size_t records = write_records(member, blocks + TAR_BLOCK);
    if (records > 0) {
        struct tar_member extension = {
            .name = slice_of("PaxHeader"), .size = records, .mode = 0644};
        write_header(&extension, TAR_PAX, (struct tar_header *)blocks);
        memset(blocks + TAR_BLOCK + records, 0, round_up(records, TAR_BLOCK) - records);
        blocks += TAR_BLOCK + round_up(records, TAR_BLOCK);
    }
    write_header(member, type_of(member->mode), (struct tar_header *)blocks);
}
