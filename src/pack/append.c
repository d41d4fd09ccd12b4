#include "pack/append.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "pack/compare.h"

#define LATEST_APPEND RESERVED_NAME "/append"
#define NO_SHARD UINT64_MAX

enum {
    MOST_NAMED = 100
};

static uint64_t end_of_shards(const struct index *pack)
{
    uint64_t end = 0;
    for (uint32_t object = 0; object < index_object_count(pack); object++)
        end = MAX(end, (uint64_t)shard_number(slice_of(index_object_path(pack, object))) + 1);
    return end;
}

/* The first shard of the append that the marker tells of, unless a version has taken that in. */
static int read_marker(struct destination *destination, const struct index *pack,
                       struct buffer *marker, uint64_t *first_shard, struct error *error)
{
    int result = destination->operations->read(destination, APPENDING_MARKER, marker, error);
    struct slice text = buffer_slice(marker);
    int64_t first;
    bool is_unfinished = result == 0 && slice_skip(&text, "first ") &&
                         slice_to_integer(slice_split(&text, '\n'), &first) && first >= 0 &&
                         (uint64_t)first >= end_of_shards(pack);
    *first_shard = is_unfinished ? (uint64_t)first : NO_SHARD;
    return result == -ENOENT ? 0 : result;
}

/* A run that was killed after it published leaves one. */
static int drop_spent_marker(struct destination *destination, const struct index *pack,
                             struct error *error)
{
    AUTO(buffer_release) struct buffer marker = {0};
    uint64_t first_shard;
    TRY(read_marker(destination, pack, &marker, &first_shard, error));
    return marker.size > 0 && first_shard == NO_SHARD
               ? destination->operations->write(destination, APPENDING_MARKER, NULL, error)
               : 0;
}

int append_check(struct destination *destination, const struct editor *pack,
                 struct dataset *dataset, const char *recipe, struct pack_summary *summary,
                 struct error *error)
{
    const struct index *source = dataset->index;
    const struct index *packed = pack->newest.index;
    uint32_t examples[MOST_NAMED];
    uint64_t duplicate_count = 0;
    uint64_t removed_count = 0;
    bool has_new = false;
    *summary = (struct pack_summary){0};
    TRY(drop_spent_marker(destination, packed, error));
    for (uint32_t number = INDEX_ROOT + 1; number < index_node_count(source); number++) {
        const struct index_node *node = index_node(source, number);
        struct slice path = index_path(source, node);
        if (!layout_takes(node))
            continue;
        uint32_t held = index_find(packed, path);
        if (removals_cover(&pack->removals, path)) {
            removed_count += !S_ISDIR(node->mode);
        } else if (held == INDEX_NONE) {
            has_new = true;
            summary->file_count += S_ISREG(node->mode);
            summary->file_bytes += S_ISREG(node->mode) ? node->size : 0;
        } else if (!S_ISDIR(node->mode) || !S_ISDIR(index_node(packed, held)->mode)) {
            if (duplicate_count++ < MOST_NAMED)
                examples[duplicate_count - 1] = number;
        }
    }
    if (removed_count > 0)
        log_line("%s: files that are left out, since their names were removed from it: %" PRIu64,
                 destination->path, removed_count);
    if (duplicate_count == 0)
        return has_new;
    if (!has_new && destination_holds(destination, LATEST_APPEND, recipe))
        return compare_with_pack(dataset, destination, packed, &pack->removals, error);
    for (uint64_t i = 0; i < MIN(duplicate_count, (uint64_t)MOST_NAMED); i++)
        log_line("%.*s: is in the pack already",
                 SLICE_ARG(index_path(source, index_node(source, examples[i]))));
    return error_set(error, -EEXIST, "%s: has %" PRIu64 " of these names, so nothing is appended",
                     destination->path, duplicate_count);
}

static char *marker_for(uint64_t first_shard, const char *recipe, uint64_t state)
{
    char *marker = NULL;
    return asprintf(&marker, "first %" PRIu64 "\n%sstate %016" PRIx64 "\n", first_shard, recipe,
                    state) < 0
               ? NULL
               : marker;
}

/* Shards that no version has and no marker claims are someone else's, and are numbered past. */
int append_begin(struct destination *destination, const struct editor *pack, const char *recipe,
                 uint64_t state, uint64_t *first_shard, struct error *error)
{
    const struct destination_operations *operations = destination->operations;
    AUTO(buffer_release) struct buffer found = {0};
    state += pack->removals.digest;
    TRY(read_marker(destination, pack->newest.index, &found, first_shard, error));
    AUTO(free) char *resumed = marker_for(*first_shard, recipe, state);
    bool resumes = resumed && *first_shard != NO_SHARD && slice_is(buffer_slice(&found), resumed);
    uint64_t end = end_of_shards(pack->newest.index);
    TRY(operations->trim_shards(destination, resumes ? NO_SHARD : *first_shard, &end, error));
    if (resumes)
        return 0;
    *first_shard = end;
    AUTO(free) char *marker = marker_for(end, recipe, state);
    if (!marker)
        return error_no_memory(error);
    TRY(operations->write(destination, LATEST_APPEND, recipe, error));
    return operations->write(destination, APPENDING_MARKER, marker, error);
}

int append_abandon(struct destination *destination, const struct index *pack, struct error *error)
{
    AUTO(buffer_release) struct buffer marker = {0};
    uint64_t first_shard;
    TRY(read_marker(destination, pack, &marker, &first_shard, error));
    if (first_shard == NO_SHARD)
        return 0;
    TRY(destination->operations->trim_shards(destination, first_shard, &(uint64_t){0}, error));
    return destination->operations->write(destination, APPENDING_MARKER, NULL, error);
}
