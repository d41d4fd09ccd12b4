/* The maps of sparse members that lie in blocks of their own: GNU's, and pax's format 1.0. */
#include "base/number.h"
#include "scan/tar_state.h"

static int add_extent(struct tar *tar, int64_t offset, int64_t size)
{
    int result = tar_add_extent(&tar->overrides, offset, size);
    return result < 0 ? tar_malformed(tar, result, "malformed sparse map") : 0;
}

static int add_sparse_fields(struct tar *tar, const struct tar_sparse_field *fields, size_t count)
{
    for (size_t i = 0; i < count && fields[i].size[0] != '\0'; i++) {
        int64_t offset;
        int64_t size;
        if (!TAR_NUMBER(fields[i].offset, &offset) || !TAR_NUMBER(fields[i].size, &size))
            return tar_damaged(tar, "malformed sparse map");
        TRY(add_extent(tar, offset, size));
    }
    return 0;
}

int tar_read_gnu_sparse_map(struct tar *tar)
{
    struct tar_override *real_size = &tar->overrides.real_size;
    real_size->given = TAR_NUMBER(tar->header.gnu.real_size, &real_size->value);
    if (!real_size->given || real_size->value < 0)
        return tar_damaged(tar, "malformed sparse size");
    TRY(add_sparse_fields(tar, tar->header.gnu.map, COUNT_OF(tar->header.gnu.map)));
    struct tar_sparse_block block = {.map_continues = tar->header.gnu.map_continues};
    while (block.map_continues) {
        TRY(tar_read_blocks(tar, &block, sizeof(block)));
        TRY(add_sparse_fields(tar, block.map, COUNT_OF(block.map)));
    }
    return 0;
}

struct decimal_lines {
    char block[TAR_BLOCK];
    size_t used;
};

static int read_decimal_line(struct tar *tar, struct decimal_lines *lines, int64_t *value)
{
    char digits[20];
    for (size_t count = 0; count < sizeof(digits); count++) {
        if (lines->used == TAR_BLOCK) {
            TRY(tar_read_blocks(tar, lines->block, TAR_BLOCK));
            lines->used = 0;
        }
        digits[count] = lines->block[lines->used++];
        if (digits[count] == '\n' && slice_to_integer((struct slice){digits, count}, value))
            return 0;
    }
    return tar_damaged(tar, "malformed sparse map");
}

/* Pax sparse format 1.0 starts the member's data with its map, a number to a line. */
static int read_leading_sparse_map(struct tar *tar)
{
    struct decimal_lines lines = {.used = TAR_BLOCK};
    int64_t count = 0;
    TRY(read_decimal_line(tar, &lines, &count));
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = 0;
        int64_t size = 0;
        TRY(read_decimal_line(tar, &lines, &offset));
        TRY(read_decimal_line(tar, &lines, &size));
        TRY(add_extent(tar, offset, size));
    }
    return 0;
}

int tar_place_extents(struct tar *tar, uint64_t data_end, struct index_entry *member)
{
    if (tar->overrides.sparse_major.value > 0)
        TRY(read_leading_sparse_map(tar));
    struct index_extent *extents = (struct index_extent *)tar->overrides.extents.data;
    member->layout = INDEX_SPARSE;
    member->size = (uint64_t)tar->overrides.real_size.value;
    member->extents = extents;
    member->extent_count = tar->overrides.extents.size / sizeof(*extents);

    uint64_t stored = tar->offset;
    uint64_t covered = 0;
    for (size_t i = 0; i < member->extent_count; i++) {
        if (extents[i].file_offset < covered ||
            !range_fits(extents[i].file_offset, extents[i].size, member->size) ||
            !range_fits(stored, extents[i].size, data_end))
            return tar_damaged(tar, "the sparse map does not fit the member");
        extents[i].object_offset = stored;
        stored += extents[i].size;
        covered = extents[i].file_offset + extents[i].size;
    }
    return stored == data_end ? 0 : tar_damaged(tar, "the sparse map does not fit the member");
}
