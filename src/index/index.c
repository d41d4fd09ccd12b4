#include "index/index.h"

#include "base/hash.h"
#include "base/number.h"
#include "index/validate.h"

int index_open(int fd, const char *path, struct index **index, struct error *error)
{
    AUTO(index_close) struct index *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    TRY(index_file_open(fd, path, &opened->file, error));
    if (!index_is_valid(opened))
        return error_set(error, -EBADMSG, "%s: damaged: a record points outside it", path);
    if (!index_stays_in_source(opened))
        return error_set(error, -EBADMSG, "%s: damaged: it names a file outside its source", path);
    for (uint32_t number = 0; number < index_object_count(opened); number++) {
        const struct index_object *object = index_object(opened, number);
        opened->has_compressed_objects |= object->codec != CODEC_NONE;
        opened->root_count = MAX(opened->root_count, object->root + 1U);
    }
    *index = TAKE(opened);
    return 0;
}

void index_close(struct index *index)
{
    if (!index)
        return;
    index_file_close(&index->file);
    free(index);
}

static uint64_t slot_count(const struct index *index)
{
    return index_header(index)->array_sizes[INDEX_TABLE] / sizeof(struct index_slot);
}

static const struct index_slot *slot_at(const struct index *index, uint64_t position)
{
    return index_file_at(&index->file, INDEX_TABLE, position * sizeof(struct index_slot));
}

/* The next node from `*position` on whose tag matches. The table always has an empty slot. */
static uint32_t next_candidate(const struct index *index, uint64_t hash, uint64_t *position)
{
    for (;;) {
        const struct index_slot *slot = slot_at(index, *position);
        *position = *position + 1 == slot_count(index) ? 0 : *position + 1;
        if (slot->node_plus_one == 0)
            return INDEX_NONE;
        if (slot->tag == (uint32_t)hash)
            return slot->node_plus_one - 1;
    }
}

static uint32_t confirm(const struct index *index, struct slice path, uint64_t hash,
                        uint64_t position, uint32_t candidate)
{
    for (; candidate != INDEX_NONE; candidate = next_candidate(index, hash, &position)) {
        const struct index_node *node = index_node(index, candidate);
        if (node->mode != 0 && slice_equal(index_path(index, node), path))
            break;
    }
    return candidate;
}

void index_find_group(const struct index *index, const struct slice *paths, size_t count,
                      uint32_t *numbers)
{
    uint64_t hashes[INDEX_FIND_GROUP];
    uint64_t positions[INDEX_FIND_GROUP];
    for (size_t i = 0; i < count; i++) {
        hashes[i] = hash_bytes(paths[i].data, paths[i].size);
        positions[i] = index_home_slot(hashes[i], slot_count(index));
        __builtin_prefetch(slot_at(index, positions[i]));
    }
    for (size_t i = 0; i < count; i++) {
        numbers[i] = next_candidate(index, hashes[i], &positions[i]);
        if (numbers[i] == INDEX_NONE)
            continue;
        const struct index_node *node = index_node(index, numbers[i]);
        __builtin_prefetch(node);
        __builtin_prefetch((const char *)(node + 1) - 1);
    }
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] == INDEX_NONE)
            continue;
        struct slice path = index_path(index, index_node(index, numbers[i]));
        __builtin_prefetch(path.data);
        __builtin_prefetch(path.data + path.size);
    }
    for (size_t i = 0; i < count; i++)
        numbers[i] = confirm(index, paths[i], hashes[i], positions[i], numbers[i]);
}

uint32_t index_find(const struct index *index, struct slice path)
{
    uint32_t number;
    index_find_group(index, &path, 1, &number);
    return number;
}

const struct index_node *index_find_file(const struct index *index, struct slice path)
{
    uint32_t number = index_find(index, path);
    const struct index_node *node = number == INDEX_NONE ? NULL : index_node(index, number);
    return node && S_ISREG(node->mode) ? node : NULL;
}
