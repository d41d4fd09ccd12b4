#include "index/removals.h"

#include "base/extsort.h"
#include "index/parts.h"

enum {
    USUAL_NAMES = 4096, /* in a part */
    MOST_NAMES = 4 * USUAL_NAMES,
    PARTS_AT_ONCE = 32,
};

void removals_release(struct removals *removals)
{
    buffer_release(&removals->names);
    u64_map_release(&removals->offsets);
}

/* The key that has the name, or else the free one where it belongs. */
static uint64_t key_for(const struct removals *removals, struct slice name, bool *is_found)
{
    for (uint64_t key = hash_bytes(name.data, name.size) | 1ULL << 63;;
         key = (key + 1) | 1ULL << 63) {
        uint64_t place = removals->names.data ? u64_map_find(&removals->offsets, key) : 0;
        *is_found = place != 0;
        if (place == 0 || slice_is(name, removals->names.data + place - 1))
            return key;
    }
}

int removals_add(struct removals *removals, struct slice name)
{
    bool is_found;
    uint64_t key = key_for(removals, name, &is_found);
    if (is_found)
        return 0;
    size_t offset = removals->names.size;
    char *copy = buffer_extend(&removals->names, name.size + 1);
    if (!copy)
        return -ENOMEM;
    *(char *)mempcpy(copy, name.data, name.size) = '\0';
    TRY(u64_map_set(&removals->offsets, key, offset + 1));
    removals->count++;
    removals->digest += hash_bytes(name.data, name.size);
    return 1;
}

bool removals_has(const struct removals *removals, struct slice name)
{
    bool is_found;
    key_for(removals, name, &is_found);
    return is_found;
}

bool removals_cover(const struct removals *removals, struct slice path)
{
    for (; removals && removals->count > 0 && path.size > 0; path = path_parent(path)) {
        if (removals_has(removals, path))
            return true;
    }
    return false;
}

bool removals_next(const struct removals *removals, size_t *cursor, struct slice *name)
{
    if (*cursor == removals->names.size)
        return false;
    *name = slice_of(removals->names.data + *cursor);
    *cursor += name->size + 1;
    return true;
}

/* The position of the next part of removals from `position` on, or the count of the parts. */
static size_t next_part(const struct root *root, size_t position)
{
    while (position < root_part_count(root) && root_part(root, position)->kind != PART_REMOVALS)
        position++;
    return position;
}

uint64_t removals_count_in(const struct index *index)
{
    const struct root *root = index->root;
    uint64_t count = 0;
    for (size_t i = 0; root && (i = next_part(root, i)) < root_part_count(root); i++)
        count += root_part(root, i)->amounts[AMOUNT_RECORDS];
    return count;
}

static int decode(const struct part_fetch *fetch, uint64_t count, struct removals *removals,
                  struct error *error)
{
    TRY(part_fetch_result(fetch, error));
    struct column_reader reader;
    column_reader_start(&reader, buffer_slice(&fetch->columns));
    for (uint64_t i = 0; i < count; i++) {
        struct slice name = column_get_path(&reader, PATH_LIMIT);
        if (reader.has_failed || name.size == 0 || slice_contains(name, '\0'))
            return error_set(error, -EBADMSG, "%s: a part of the index: damaged",
                             part_name_of(fetch->hash).text);
        if (removals_add(removals, name) < 0)
            return error_no_memory(error);
    }
    return 0;
}

int removals_read(const struct index *index, struct removals *removals, struct error *error)
{
    const struct root *root = index->root;
    int result = 0;
    for (size_t first = 0, count;
         root && result == 0 && (first = next_part(root, first)) < root_part_count(root);
         first += count) {
        const struct part *parts = root_part(root, first);
        struct part_fetch fetches[PARTS_AT_ONCE];
        for (count = 0; count < MIN(root_part_count(root) - first, (size_t)PARTS_AT_ONCE) &&
                        parts[count].kind == PART_REMOVALS;
             count++)
            fetches[count] =
                (struct part_fetch){.hash = parts[count].hash, .size = parts[count].size};
        index_fetch_parts(index, fetches, count);
        for (size_t i = 0; i < count; i++) {
            if (result == 0)
                result = decode(&fetches[i], parts[i].amounts[AMOUNT_RECORDS], removals, error);
            part_fetch_release(&fetches[i]);
        }
    }
    return result;
}

int removals_exceed(const struct index *index, const struct removals *removals, struct error *error)
{
    AUTO(removals_release) struct removals own = {0};
    TRY(removals_read(index, &own, error));
    struct slice name;
    for (size_t cursor = 0; removals_next(&own, &cursor, &name);) {
        if (!removals_cover(removals, name))
            return 1;
    }
    return 0;
}

static int sort_names(const struct removals *removals, const char *directory,
                      struct extsort **sorted)
{
    TRY(extsort_create(directory, EXTSORT_RUN_BYTES, sorted));
    struct slice name;
    for (size_t cursor = 0; removals_next(removals, &cursor, &name);)
        TRY(extsort_add(*sorted, name, slice_of("")));
    return extsort_finish(*sorted);
}

int removals_write(const struct removals *removals, const struct parts_options *options,
                   struct root *root, struct error *error)
{
    if (!removals || removals->count == 0)
        return 0;
    AUTO(extsort_free) struct extsort *sorted = NULL;
    int result = sort_names(removals, options->scratch_directory, &sorted);
    if (result < 0)
        return error_system(error, result, "%s", options->scratch_directory);
    struct extsort_record record;
    for (bool more = extsort_next(sorted, &record); more;) {
        AUTO(column_writer_release) struct column_writer writer = {0};
        AUTO(buffer_release) struct buffer columns = {0};
        struct part part = {.kind = PART_REMOVALS};
        do {
            column_put_path(&writer, record.key);
            more = extsort_next(sorted, &record);
        } while (++part.amounts[AMOUNT_RECORDS] < MOST_NAMES && more &&
                 hash_bytes(record.key.data, record.key.size) % USUAL_NAMES != 0);
        if (column_writer_finish(&writer, &columns) < 0)
            return error_no_memory(error);
        part.size = columns.size;
        part.hash = hash_wide(columns.data, columns.size);
        if (buffer_append(&root->parts, &part, sizeof(part)) < 0)
            return error_no_memory(error);
        TRY(options->sink.put(options->sink.context, part.hash, buffer_slice(&columns), error));
    }
    root->fields[FIELD_PART_COUNT] = root_part_count(root);
    return 0;
}
