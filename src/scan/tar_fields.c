#include "scan/tar_fields.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/number.h"
#include "index/format.h"

enum {
    MOST_EXTENTS = 1000000,
    NANOSECONDS = 1000000000,
};

static bool parse_base_256(const unsigned char *field, size_t size, int64_t *value)
{
    *value = (field[0] & 0x3f) - (field[0] & 0x40);
    for (size_t i = 1; i < size; i++) {
        if (__builtin_mul_overflow(*value, 256, value) ||
            __builtin_add_overflow(*value, field[i], value))
            return false;
    }
    return true;
}

bool tar_parse_number(const char *field, size_t size, int64_t *value)
{
    if (field[0] & 0x80)
        return parse_base_256((const unsigned char *)field, size, value);
    size_t i = 0;
    while (i < size && (field[i] == ' ' || field[i] == '\0'))
        i++;
    int64_t total = 0;
    for (; i < size && field[i] >= '0' && field[i] <= '7'; i++)
        total = total * 8 + (field[i] - '0');
    *value = total;
    return i == size || field[i] == ' ' || field[i] == '\0';
}

bool tar_checksum_is_right(const struct tar_header *header)
{
    int64_t stated;
    if (!TAR_NUMBER(header->checksum, &stated))
        return false;
    const unsigned char *bytes = (const unsigned char *)header;
    int sum = 0;
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum += bytes[i];
    for (size_t i = 0; i < sizeof(header->checksum); i++)
        sum += ' ' - (unsigned char)header->checksum[i];
    if (sum == stated)
        return true;

    /* Some old writers summed signed bytes. */
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum -= bytes[i] >= 0x80 ? 256 : 0;
    return sum == stated;
}

bool tar_block_is_zero(const void *block)
{
    static const char zeroes[TAR_BLOCK];
    return memcmp(block, zeroes, TAR_BLOCK) == 0;
}

void tar_overrides_reset(struct tar_overrides *overrides)
{
    *overrides = (struct tar_overrides){
        .path = overrides->path,
        .link = overrides->link,
        .sparse_path = overrides->sparse_path,
        .extents = overrides->extents,
    };
    overrides->path.size = overrides->link.size = 0;
    overrides->sparse_path.size = overrides->extents.size = 0;
}

void tar_overrides_release(struct tar_overrides *overrides)
{
    buffer_release(&overrides->path);
    buffer_release(&overrides->link);
    buffer_release(&overrides->sparse_path);
    buffer_release(&overrides->extents);
}

int tar_add_extent(struct tar_overrides *overrides, int64_t offset, int64_t size)
{
    struct index_extent extent = {.file_offset = (uint64_t)offset, .size = (uint64_t)size};
    if (offset < 0 || size < 0)
        return -EBADMSG;
    if (overrides->extents.size / sizeof(extent) == MOST_EXTENTS)
        return -E2BIG;
    return buffer_append(&overrides->extents, &extent, sizeof(extent));
}

int tar_set_text(struct buffer *target, struct slice value)
{
    target->size = 0;
    return buffer_append(target, value.data, strnlen(value.data, value.size));
}

static int set_count(struct tar_override *target, struct slice value)
{
    target->given = value.size > 0;
    return !target->given || (slice_to_integer(value, &target->value) && target->value >= 0)
               ? 0
               : -EBADMSG;
}

static int set_time(struct tar_overrides *overrides, struct slice value)
{
    bool negative = slice_starts_with(value, slice_of("-"));
    overrides->mtime.given = slice_to_integer(slice_split(&value, '.'), &overrides->mtime.value);
    long nanoseconds = 0;
    for (long unit = NANOSECONDS / 10; unit > 0 && value.size > 0; unit /= 10) {
        if (value.data[0] < '0' || value.data[0] > '9')
            break;
        nanoseconds += unit * (value.data[0] - '0');
        value = slice_after(value, 1);
    }
    if (negative && nanoseconds > 0) {
        overrides->mtime.value--;
        nanoseconds = NANOSECONDS - nanoseconds;
    }
    overrides->mtime_nanoseconds = nanoseconds;
    return 0;
}

static int apply_sparse_map(struct tar_overrides *overrides, struct slice map)
{
    while (map.size > 0) {
        int64_t offset;
        int64_t size;
        if (!slice_to_integer(slice_split(&map, ','), &offset) ||
            !slice_to_integer(slice_split(&map, ','), &size))
            return -EBADMSG;
        TRY(tar_add_extent(overrides, offset, size));
    }
    return 0;
}

static int apply_sparse_record(struct tar_overrides *overrides, struct slice key,
                               struct slice value)
{
    if (slice_is(key, "name"))
        return tar_set_text(&overrides->sparse_path, value);
    if (slice_is(key, "size") || slice_is(key, "realsize"))
        return set_count(&overrides->real_size, value);
    if (slice_is(key, "major"))
        return set_count(&overrides->sparse_major, value);
    if (slice_is(key, "map"))
        return apply_sparse_map(overrides, value);

    struct tar_override number = {0};
    if (slice_is(key, "offset")) {
        TRY(set_count(&number, value));
        return tar_add_extent(overrides, number.value, 0);
    }
    if (slice_is(key, "numbytes")) {
        TRY(set_count(&number, value));
        if (overrides->extents.size == 0)
            return -EBADMSG;
        char *end = overrides->extents.data + overrides->extents.size;
        ((struct index_extent *)end)[-1].size = (uint64_t)number.value;
    }
    return 0;
}

static int apply_record(struct tar_overrides *overrides, struct slice key, struct slice value)
{
    if (slice_is(key, "mtime"))
        return set_time(overrides, value);
    if (slice_is(key, "path"))
        return tar_set_text(&overrides->path, value);
    if (slice_is(key, "linkpath"))
        return tar_set_text(&overrides->link, value);
    if (slice_is(key, "size"))
        return set_count(&overrides->size, value);
    if (slice_is(key, "uid"))
        return set_count(&overrides->uid, value);
    if (slice_is(key, "gid"))
        return set_count(&overrides->gid, value);
    if (slice_skip(&key, "GNU.sparse."))
        return apply_sparse_record(overrides, key, value);
    return 0;
}

/* A record is "LENGTH KEY=VALUE\n", where LENGTH counts all of it. */
int tar_apply_pax(struct tar_overrides *overrides, struct slice records)
{
    while (records.size > 0 && records.data[0] != '\0') {
        struct slice rest = records;
        struct slice digits = slice_split(&rest, ' ');
        int64_t length;
        if (!slice_to_integer(digits, &length) || length < (int64_t)digits.size + 3 ||
            (uint64_t)length > records.size || records.data[length - 1] != '\n')
            return -EBADMSG;
        struct slice value = slice_first(rest, (size_t)length - digits.size - 2);
        struct slice key = slice_split(&value, '=');
        TRY(apply_record(overrides, key, value));
        records = slice_after(records, (size_t)length);
    }
    return 0;
}
