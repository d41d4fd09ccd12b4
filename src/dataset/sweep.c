#include "dataset/sweep.h"

#include <endian.h>
#include <inttypes.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/number.h"
#include "base/sorter.h"

#define SORT_RUN_BYTES (16 * MIB)
#define CHUNK MIB

static uint64_t stored_offset(const struct index *index, const struct index_node *file)
{
    if (file->layout != INDEX_SPARSE)
        return file->offset;
    return index_extent(index, file->offset)->size > 0
               ? index_extent(index, file->offset + 1)->object_offset
               : 0;
}

static int sort_by_place(const struct index *index, const struct sweeper *sweeper,
                         struct sorter *sorter, uint64_t *count)
{
    for (uint32_t number = 0; number < index_node_count(index); number++) {
        const struct index_node *file = index_node(index, number);
        if (!S_ISREG(file->mode) || (sweeper->wants && !sweeper->wants(sweeper->context, number)))
            continue;
        const uint64_t place[] = {htobe64(file->object), htobe64(stored_offset(index, file))};
        TRY(sorter_add(sorter, (struct text){(const char *)place, sizeof(place)},
                       (struct text){(const char *)&number, sizeof(number)}));
        ++*count;
    }
    return sorter_finish(sorter);
}

static int hash_file(struct dataset *dataset, const struct index_node *file, char *chunk,
                     uint64_t *hash, struct error *error)
{
    AUTO(hash_stream_free) struct hash_stream *stream = hash_stream_create();
    if (!stream)
        return error_no_memory(error);
    for (uint64_t offset = 0; offset < file->size; offset += CHUNK) {
        ssize_t count = dataset_read_file(dataset, file, chunk, CHUNK, offset, error);
        if (count < 0)
            return (int)count;
        hash_stream_add(stream, chunk, (size_t)count);
    }
    *hash = hash_stream_value(stream);
    return 0;
}

int sweep_files(struct dataset *dataset, const char *scratch_directory,
                const struct sweeper *sweeper, struct error *error)
{
    AUTO(sorter_free) struct sorter *sorter = NULL;
    AUTO(free) char *chunk = malloc(CHUNK);
    uint64_t count = 0;
    int result = chunk ? sorter_create(scratch_directory, SORT_RUN_BYTES, &sorter) : -ENOMEM;
    if (result == 0)
        result = sort_by_place(dataset->index, sweeper, sorter, &count);
    if (result < 0)
        return error_system(error, result, "%s", scratch_directory);

    struct sorter_record record;
    for (uint64_t done = 0; sorter_next(sorter, &record); done++) {
        uint32_t number;
        uint64_t hash = 0;
        memcpy(&number, record.value.data, sizeof(number));
        log_progress("%s: %" PRIu64 " of %" PRIu64 " files", sweeper->activity, done, count);
        result = hash_file(dataset, index_node(dataset->index, number), chunk, &hash, error);
        TRY(sweeper->visit(sweeper->context, number, result, hash, error));
    }
    log_progress_end();
    return 0;
}
