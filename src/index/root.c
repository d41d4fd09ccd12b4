#include "index/root.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/number.h"
#include "format/codec.h"
#include "index/builder.h"
#include "index/index_file.h"
#include "index/part_records.h"

/* Of all parts together. It keeps the expanded arrays inside the address space. */
#define AMOUNT_LIMIT ((uint64_t)1 << 40)

struct part_name part_name_of(struct wide_hash hash)
{
    struct part_name name;
    snprintf(name.text, sizeof(name.text), "%016" PRIx64 "%016" PRIx64, hash.high, hash.low);
    return name;
}

void root_release(struct root *root)
{
    buffer_release(&root->parts);
    buffer_release(&root->directories);
    buffer_release(&root->shards);
    buffer_release(&root->sections);
    buffer_release(&root->keys);
    free(TAKE(root->node_keys));
}

int root_add_key(struct root *root, struct slice path, uint16_t mode, uint64_t *offset)
{
    *offset = root->keys.size;
    if (root->keys.size > PARTS_SIZE_LIMIT)
        return -EFBIG;
    TRY(buffer_append(&root->keys, path.data, path.size));
    return buffer_append(&root->keys, "/", S_ISDIR(mode) && path.size > 0);
}

static struct slice key_of_part(const struct root *root, const struct part *part)
{
    return (struct slice){buffer_slice(&root->keys).data + part->key_offset, part->key_size};
}

static struct slice key_of_directory(const struct root *root, const struct index_node *directory)
{
    struct slice path = root_path(root, directory);
    return slice_first(path, path.size + (path.size > 0));
}

/* Writing. */

static void put_part(struct column_writer *writer, const struct root *root, const struct part *part)
{
    column_put(writer, COLUMN_KIND, part->kind);
    column_put_hash(writer, part->hash.low);
    column_put_hash(writer, part->hash.high);
    column_put(writer, COLUMN_PART_SIZE, part->size);
    for (unsigned amount = 0; amount < AMOUNT_COUNT; amount++)
        column_put(writer, COLUMN_AMOUNTS + amount, part->amounts[amount]);
    column_put_delta(writer, COLUMN_BASE, part->base);
    column_put(writer, COLUMN_SPAN, part->span);
    column_put_path(writer, key_of_part(root, part));
}

static void put_directory(struct column_writer *writer, const struct root *root,
                          const struct index_node *directory)
{
    column_put_delta(writer, COLUMN_REFERENCE, directory->inode);
    column_put_path(writer, root_path(root, directory));
    attributes_put(writer, directory);
    column_put(writer, COLUMN_LINKS, directory->link_count);
    column_put(writer, COLUMN_EXTRA, directory->end - directory->inode);
}

static void put_sections(struct column_writer *writer, const struct root *root)
{
    const struct section *sections = (const struct section *)root->sections.data;
    for (size_t i = 0; i < root->sections.size / sizeof(*sections); i++) {
        for (unsigned run = 0; run < RUN_COUNT; run++) {
            int64_t last_end = i > 0 ? record_run_end(sections[i - 1].runs[run]) : 0;
            column_put_signed(writer, COLUMN_OFFSET, sections[i].runs[run].first - last_end);
            column_put(writer, COLUMN_SPAN, sections[i].runs[run].count);
        }
        column_put_hash(writer, sections[i].id);
        column_put(writer, COLUMN_SPAN, sections[i].file_count);
        column_put(writer, COLUMN_EXTRA, sections[i].file_bytes);
        column_put(writer, COLUMN_SPAN, sections[i].checksum_count);
    }
}

int root_encode(const struct root *root, struct buffer *columns)
{
    AUTO(column_writer_release) struct column_writer writer = {0};
    for (unsigned field = 0; field < FIELD_COUNT; field++)
        column_put(&writer, COLUMN_FIELDS, root->fields[field]);
    for (size_t i = 0; i < root_part_count(root); i++)
        put_part(&writer, root, root_part(root, i));
    for (size_t i = 0; i < root_directory_count(root); i++)
        put_directory(&writer, root, root_directory(root, i));
    const struct index_sample_shard *shards = (const struct index_sample_shard *)root->shards.data;
    for (size_t i = 0; i < root->shards.size / sizeof(*shards); i++) {
        column_put_delta(&writer, COLUMN_SHARD_FIRST, shards[i].first_file);
        column_put_delta(&writer, COLUMN_SHARD_HIGHEST, shards[i].highest_file);
        column_put_delta(&writer, COLUMN_SHARD_END, shards[i].end);
    }
    put_sections(&writer, root);
    return column_writer_finish(&writer, columns);
}

int root_pack(struct slice columns, struct buffer *file)
{
    if (columns.size > PARTS_SIZE_LIMIT)
        return -EFBIG;
    TRY(columns_compress(columns, file));
    struct index_trailer trailer = {
        .database_size = file->size,
        .digest = index_file_digest(buffer_slice(file)),
        .format_version = PARTS_FORMAT_VERSION,
        .magic = INDEX_MAGIC,
    };
    return buffer_append(file, &trailer, sizeof(trailer));
}

/* Reading. Each step leaves damage in the reader, and returns other failures. */

static int get_part(struct column_reader *reader, struct root *root, struct part *part)
{
    *part = (struct part){.kind = column_get(reader, COLUMN_KIND, UINT8_MAX)};
    part->hash.low = column_get_hash(reader);
    part->hash.high = column_get_hash(reader);
    part->size = column_get(reader, COLUMN_PART_SIZE, PARTS_SIZE_LIMIT);
    static const uint64_t limits[AMOUNT_COUNT] = {
        [AMOUNT_RECORDS] = PARTS_RECORD_LIMIT,    [AMOUNT_PATH_BYTES] = PARTS_SIZE_LIMIT,
        [AMOUNT_STRING_BYTES] = PARTS_SIZE_LIMIT, [AMOUNT_EXTENTS] = PARTS_RECORD_LIMIT,
        [AMOUNT_SAMPLES] = PARTS_RECORD_LIMIT,    [AMOUNT_SAMPLE_BYTES] = UINT64_MAX,
        [AMOUNT_BLOCKS] = INDEX_ENTRY_LIMIT,
    };
    for (unsigned amount = 0; amount < AMOUNT_COUNT; amount++)
        part->amounts[amount] = column_get(reader, COLUMN_AMOUNTS + amount, limits[amount]);
    part->base = column_get_delta(reader, COLUMN_BASE, INT64_MAX);
    part->span = column_get(reader, COLUMN_SPAN, INT64_MAX);
    struct slice key = column_get_path(reader, PATH_LIMIT + 1);
    part->key_size = key.size;
    return root_add_key(root, key, 0, &part->key_offset);
}

static int get_parts(struct column_reader *reader, struct root *root)
{
    uint64_t last_kind = 0;
    for (uint64_t i = 0; i < root->fields[FIELD_PART_COUNT] && !reader->has_failed; i++) {
        struct part part;
        TRY(get_part(reader, root, &part));
        column_require(reader, part.kind >= last_kind && part.amounts[AMOUNT_RECORDS] > 0);
        last_kind = part.kind;
        TRY(buffer_append(&root->parts, &part, sizeof(part)));
    }
    return 0;
}

static int get_directories(struct column_reader *reader, struct root *root)
{
    for (uint64_t i = 0; i < root->fields[FIELD_DIRECTORY_COUNT] && !reader->has_failed; i++) {
        struct index_node node = {0};
        node.inode = (uint32_t)column_get_delta(reader, COLUMN_REFERENCE, INDEX_ENTRY_LIMIT);
        struct slice path = column_get_path(reader, PATH_LIMIT);
        attributes_get(reader, &node);
        node.link_count = (uint32_t)column_get(reader, COLUMN_LINKS, UINT32_MAX);
        node.end = node.inode + (uint32_t)column_get(reader, COLUMN_EXTRA, INDEX_ENTRY_LIMIT);
        node.path_size = (uint16_t)path.size;
        column_require(reader, S_ISDIR(node.mode) && node.end > node.inode &&
                                   node.end <= root->record_counts[PART_NODES]);
        column_require(reader, i == 0 ? node.inode == INDEX_ROOT && path.size == 0
                                      : node.inode > root_directory(root, i - 1)->inode);
        TRY(root_add_key(root, path, node.mode, &node.path_offset));
        TRY(buffer_append(&root->directories, &node, sizeof(node)));
    }
    column_require(reader, root_directory_count(root) > 0);
    return 0;
}

static int get_shards(struct column_reader *reader, struct root *root)
{
    uint64_t packed_count = root->fields[FIELD_PACKED_COUNT];
    uint32_t end = 0;
    for (uint64_t i = 0; i < root->fields[FIELD_SHARD_COUNT] && !reader->has_failed; i++) {
        struct index_sample_shard shard = {0};
        shard.first_file = (uint32_t)column_get_delta(reader, COLUMN_SHARD_FIRST, UINT32_MAX);
        shard.highest_file = (uint32_t)column_get_delta(reader, COLUMN_SHARD_HIGHEST, UINT32_MAX);
        shard.end = (uint32_t)column_get_delta(reader, COLUMN_SHARD_END, packed_count);
        column_require(reader, shard.end > end);
        end = shard.end;
        TRY(buffer_append(&root->shards, &shard, sizeof(shard)));
    }
    column_require(reader, end == packed_count && end <= root->record_counts[PART_PLACES]);
    return 0;
}

static int get_sections(struct column_reader *reader, struct root *root)
{
    struct section section = {0};
    column_require(reader, root->fields[FIELD_SECTION_COUNT] <= root_part_count(root));
    for (uint64_t i = 0; i < root->fields[FIELD_SECTION_COUNT] && !reader->has_failed; i++) {
        for (struct record_run *run = section.runs; run < section.runs + RUN_COUNT; run++) {
            run->first = record_run_end(*run) + (uint32_t)column_get_signed(reader, COLUMN_OFFSET);
            run->count = (uint32_t)column_get(reader, COLUMN_SPAN, INDEX_ENTRY_LIMIT);
        }
        section.id = column_get_hash(reader);
        section.file_count = column_get(reader, COLUMN_SPAN, INDEX_ENTRY_LIMIT);
        section.file_bytes = column_get(reader, COLUMN_EXTRA, UINT64_MAX);
        section.checksum_count = column_get(reader, COLUMN_SPAN, INDEX_ENTRY_LIMIT);
        TRY(buffer_append(&root->sections, &section, sizeof(section)));
    }
    return 0;
}

static void add_up(struct root *root)
{
    struct part *parts = (struct part *)root->parts.data;
    size_t position = 0;
    for (unsigned kind = 0; kind < PART_KIND_COUNT; kind++) {
        root->totals[AMOUNT_RECORDS] = 0;
        for (; position < root_part_count(root) && parts[position].kind == kind; position++) {
            for (unsigned amount = 0; amount < AMOUNT_COUNT; amount++) {
                parts[position].starts[amount] = root->totals[amount];
                root->totals[amount] += parts[position].amounts[amount];
            }
        }
        root->record_counts[kind] = root->totals[AMOUNT_RECORDS];
        root->kind_starts[kind + 1] = position;
    }
}

static bool is_too_large(const struct root *root)
{
    for (unsigned kind = 0; kind < PART_KIND_COUNT; kind++) {
        if (root->record_counts[kind] > INDEX_ENTRY_LIMIT)
            return true;
    }
    return root->totals[AMOUNT_PATH_BYTES] > AMOUNT_LIMIT ||
           root->totals[AMOUNT_STRING_BYTES] > AMOUNT_LIMIT ||
           root->totals[AMOUNT_EXTENTS] > AMOUNT_LIMIT / sizeof(struct index_extent);
}

/* A part of objects starts with a container, or goes on with the last one of the part before. */
static bool objects_follow(const struct root *root, size_t position)
{
    const struct part *part = root_part(root, position);
    if (part->span == 0 || part->base + part->span > part_end(part))
        return false;
    if (part->base == part_first(part))
        return true;
    return position > 0 && part->span == 1 && part->base == part[-1].base + part[-1].span - 1;
}

static bool part_is_valid(const struct root *root, size_t position)
{
    const struct part *part = root_part(root, position);
    if (part->amounts[AMOUNT_SAMPLES] > (part->kind == PART_NODES) * part->amounts[AMOUNT_RECORDS])
        return false;
    if (part->kind == PART_OBJECTS)
        return objects_follow(root, position);
    if (part->kind == PART_PLACES || part->kind == PART_BLOCKS)
        return part->span == 0;
    return range_fits(part->base, part->span, root->record_counts[PART_OBJECTS]);
}

static size_t node_part_count(const struct root *root)
{
    return root->kind_starts[PART_NODES + 1] - root->kind_starts[PART_NODES];
}

static int list_node_keys(struct root *root)
{
    root->node_keys = calloc(node_part_count(root), sizeof(*root->node_keys));
    for (size_t i = 0; root->node_keys && i < node_part_count(root); i++)
        root->node_keys[i] = key_of_part(root, root_part(root, root->kind_starts[PART_NODES] + i));
    return root->node_keys ? 0 : -ENOMEM;
}

/* Fails with -ENOTSUP for an unknown feature, and -E2BIG for more than this batchfs can hold. */
static int decode(struct slice columns, struct root *root)
{
    struct column_reader reader;
    column_reader_start(&reader, columns);
    for (unsigned field = 0; field < FIELD_COUNT; field++)
        root->fields[field] = column_get(&reader, COLUMN_FIELDS, UINT64_MAX);
    if (root->fields[FIELD_FEATURES] & ~(uint64_t)FEATURES_KNOWN)
        return -ENOTSUP;
    TRY(get_parts(&reader, root));
    add_up(root);
    if (!reader.has_failed && is_too_large(root))
        return -E2BIG;
    for (size_t i = 0; i < root->kind_starts[PART_KIND_COUNT]; i++)
        column_require(&reader, part_is_valid(root, i));
    column_require(&reader, root->totals[AMOUNT_SAMPLES] == root->record_counts[PART_PLACES]);
    column_require(&reader, root->totals[AMOUNT_BLOCKS] == root->record_counts[PART_BLOCKS]);
    TRY(get_directories(&reader, root));
    TRY(get_shards(&reader, root));
    TRY(get_sections(&reader, root));
    return reader.has_failed ? -EBADMSG : list_node_keys(root);
}

static int read_columns(int fd, const char *path, struct root *root, struct buffer *columns,
                        struct error *error)
{
    struct index_trailer trailer;
    TRY(index_file_read_trailer(fd, path, &trailer, error));
    AUTO(buffer_release) struct buffer stored = {0};
    if (!buffer_extend(&stored, MIN(trailer.database_size, (uint64_t)PARTS_SIZE_LIMIT)))
        return error_no_memory(error);
    ssize_t count = file_read_at(fd, stored.data, stored.size, 0);
    if (count < 0)
        return error_system(error, (int)count, "%s", path);
    stored.size = (size_t)count;
    root->digest = index_file_digest(buffer_slice(&stored));
    if (root->digest != trailer.digest)
        return error_set(error, -EBADMSG, "%s: damaged: its checksum does not match", path);
    int result = codec_expand_frame(buffer_slice(&stored), PARTS_SIZE_LIMIT, columns);
    if (result == -EBADMSG)
        return error_set(error, result, "%s: damaged: it cannot be decompressed", path);
    return result < 0 ? error_no_memory(error) : 0;
}

int root_read(int fd, const char *path, struct root *root, struct error *error)
{
    AUTO(buffer_release) struct buffer columns = {0};
    TRY(read_columns(fd, path, root, &columns, error));
    switch (decode(buffer_slice(&columns), root)) {
    case 0:
        return 0;
    case -ENOMEM:
        return error_no_memory(error);
    case -ENOTSUP:
        return error_set(error, -ENOTSUP, "%s: it uses a feature that is newer than this batchfs",
                         path);
    case -E2BIG:
        return error_set(error, -ENOTSUP, "%s: it is larger than this batchfs reads: %d entries",
                         path, INDEX_ENTRY_LIMIT);
    default:
        return error_set(error, -EBADMSG, "%s: damaged: a record points outside it", path);
    }
}

/* Finding. */

size_t root_part_at(const struct root *root, enum part_kind kind, enum part_amount amount,
                    uint64_t number)
{
    size_t first = root->kind_starts[kind];
    return first + last_at_most(&root_part(root, first)->starts[amount], sizeof(struct part),
                                root->kind_starts[kind + 1] - first, number);
}

/* All take each step together, and with no branch on a comparison's outcome. */
void root_parts_of_keys(const struct root *root, const struct slice *keys, size_t count,
                        size_t *positions)
{
    memset(positions, 0, count * sizeof(*positions));
    for (size_t left = node_part_count(root), half; (half = left / 2) > 0; left -= half) {
        for (size_t i = 0; i < count; i++)
            __builtin_prefetch(root->node_keys[positions[i] + half].data);
        for (size_t i = 0; i < count; i++) {
            struct slice key = root->node_keys[positions[i] + half];
            int order =
                memcmp(key.data, keys[i].data ? keys[i].data : "", MIN(key.size, keys[i].size));
            positions[i] += half * (order < (key.size <= keys[i].size));
        }
    }
    for (size_t i = 0; i < count; i++) {
        positions[i] += root->kind_starts[PART_NODES];
        __builtin_prefetch(root_part(root, positions[i])->amounts);
        __builtin_prefetch(root_part(root, positions[i])->starts);
    }
}

size_t root_part_of_key(const struct root *root, struct slice key)
{
    size_t position;
    root_parts_of_keys(root, &key, 1, &position);
    return position;
}

size_t root_directory_from(const struct root *root, uint32_t number)
{
    size_t low = 0;
    for (size_t past = root_directory_count(root); low < past;) {
        size_t middle = low + (past - low) / 2;
        if (root_directory(root, middle)->inode < number)
            low = middle + 1;
        else
            past = middle;
    }
    return low;
}

uint32_t root_find_directory(const struct root *root, struct slice key)
{
    for (size_t low = 0, past = root_directory_count(root); low < past;) {
        size_t middle = low + (past - low) / 2;
        int order = slice_compare(key_of_directory(root, root_directory(root, middle)), key);
        if (order == 0)
            return root_directory(root, middle)->inode;
        if (order < 0)
            low = middle + 1;
        else
            past = middle;
    }
    return INDEX_NONE;
}
