#include "dataset/gather.h"

#include "base/hash.h"
#include "base/number.h"
#include "base/window.h"

void gather_start(struct gather *gather, struct dataset *dataset, struct error *error)
{
    gather->dataset = dataset;
    gather->error = error;
    gather->prefetches = false;
    gather->count = gather->whole_count = 0;
}

static int read_ranges(struct gather *gather)
{
    struct reader *reader = gather->dataset->reader;
    size_t count = gather->count;
    gather->count = 0;
    if (count == 0)
        return 0;
    return gather->prefetches
               ? reader->operations->prefetch(reader, gather->ranges, count, gather->error)
               : reader->operations->read(reader, gather->ranges, count, gather->error);
}

int gather_flush(struct gather *gather)
{
    struct dataset *dataset = gather->dataset;
    size_t count = gather->whole_count;
    gather->whole_count = 0;
    TRY(read_ranges(gather));
    int result = 0;
    for (size_t i = 0; i < count; i++) {
        const struct index_node *file = gather->wholes[i].file;
        if (hash_bytes(gather->wholes[i].data, file->size) !=
            index_checksum(dataset->index, file)) {
            bitset_add(&dataset->damaged, file->inode);
            result = dataset_recall_damage(dataset, file, gather->error);
        }
    }
    return result;
}

static int add_range(struct gather *gather, struct read_range range)
{
    if (range.size == 0)
        return 0;
    if (gather->count == COUNT_OF(gather->ranges))
        TRY(read_ranges(gather));
    gather->ranges[gather->count++] = range;
    return 0;
}

/* The first extent in [low, high) that ends after `offset`. */
static uint64_t find_extent(const struct index *index, uint64_t low, uint64_t high, uint64_t offset)
{
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        const struct index_extent *extent = index_extent(index, middle);
        if (extent->file_offset + extent->size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int add_sparse(struct gather *gather, const struct index_node *file, uint64_t offset,
                      size_t size, char *destination)
{
    const struct index *index = gather->dataset->index;
    struct window window = {destination, offset, offset + size};
    window_zero(&window, offset, size);
    uint64_t last = file->offset + index_extent(index, file->offset)->size;
    for (uint64_t i = find_extent(index, file->offset + 1, last + 1, offset); i <= last; i++) {
        const struct index_extent *extent = index_extent(index, i);
        if (extent->file_offset >= window.end)
            break;
        struct overlap part = window_overlap(&window, extent->file_offset, extent->size);
        struct margins rest = margins_within(0, extent->size, part.skipped, part.size);
        TRY(add_range(gather, (struct read_range){file->object, (uint32_t)part.size,
                                                  extent->object_offset + part.skipped, part.data,
                                                  rest, rest, 0}));
    }
    return 0;
}

static int add_piece(struct gather *gather, const struct index_node *file, struct intent intent,
                     uint64_t offset, size_t size, char *destination)
{
    if (file->layout == INDEX_SPARSE)
        return add_sparse(gather, file, offset, size, destination);
    return add_range(gather, (struct read_range){
                                 .object = file->object,
                                 .size = (uint32_t)size,
                                 .offset = file->offset + offset,
                                 .destination = destination,
                                 .file = margins_within(0, file->size, offset, size),
                                 .wanted = margins_within(intent.start, intent.end, offset, size),
                                 .ahead = (uint32_t)MIN(intent.ahead, file->size - offset - size),
                             });
}

static int add_whole(struct gather *gather, const struct index_node *file, char *destination)
{
    if (gather->whole_count == COUNT_OF(gather->wholes))
        TRY(gather_flush(gather));
    gather->wholes[gather->whole_count].file = file;
    gather->wholes[gather->whole_count++].data = destination;
    return add_piece(gather, file, (struct intent){.end = file->size}, 0, file->size, destination);
}

int gather_add(struct gather *gather, const struct index_node *file, uint64_t offset, size_t size,
               char *destination)
{
    return gather_add_part(gather, file, (struct intent){.end = file->size}, offset, size,
                           destination);
}

int gather_add_part(struct gather *gather, const struct index_node *file, struct intent intent,
                    uint64_t offset, size_t size, char *destination)
{
    bool is_whole = size == file->size;
    if (!gather->dataset->checks_samples || (!is_whole && file->size > LARGEST_CHECKED_IN_PART) ||
        index_checksum(gather->dataset->index, file) == 0)
        return add_piece(gather, file, intent, offset, size, destination);
    if (!destination)
        return add_piece(gather, file, (struct intent){.end = file->size}, 0, file->size, NULL);
    if (is_whole)
        return add_whole(gather, file, destination);

    AUTO(free) char *whole = malloc(file->size);
    if (!whole)
        return error_no_memory(gather->error);
    TRY(add_whole(gather, file, whole));
    TRY(gather_flush(gather));
    memcpy(destination, whole + offset, size);
    return 0;
}
