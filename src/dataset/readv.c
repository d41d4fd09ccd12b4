#include "dataset/readv.h"

#include "base/hash.h"
#include "base/number.h"
#include "dataset/partial_read.h"

void gather_start(struct gather *gather, struct dataset *dataset, struct error *error)
{
    ranges_start(&gather->list, dataset, RANGES_READ, error);
    gather->whole_count = gather->part_count = 0;
}

/* Moves those that fail to the front, and returns their number. */
static size_t keep_mismatches(const struct dataset *dataset, struct whole_read *wholes,
                              size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const struct index_node *file = wholes[i].file;
        if (hash_bytes(wholes[i].data, file->size) != dataset_checksum(dataset, file))
            wholes[kept++] = wholes[i];
    }
    return kept;
}

/* A file that is known to be damaged has had its second try. */
static int run_again(struct gather *gather, size_t count, enum range_action action)
{
    struct range_list *list = &gather->list;
    list->action = action;
    for (const struct whole_read *whole = gather->wholes; whole < gather->wholes + count; whole++) {
        if (!bitset_has(&list->dataset->damaged, whole->file->inode))
            TRY(ranges_add(list, whole_file(whole->file, whole->data)));
    }
    return ranges_flush(list);
}

static int check_wholes(struct gather *gather, size_t count)
{
    struct dataset *dataset = gather->list.dataset;
    count = keep_mismatches(dataset, gather->wholes, count);
    if (count == 0)
        return 0;
    TRY(run_again(gather, count, RANGES_EVICT));
    TRY(run_again(gather, count, RANGES_READ));

    int result = 0;
    count = keep_mismatches(dataset, gather->wholes, count);
    for (size_t i = 0; i < count; i++)
        result = dataset_report_damage(dataset, gather->wholes[i].file, gather->list.error);
    return result;
}

/* Parts are read one at a time, so a slow source is first asked for them all. */
int gather_flush(struct gather *gather)
{
    struct range_list *list = &gather->list;
    struct reader *reader = list->dataset->reader;
    size_t whole_count = gather->whole_count;
    size_t part_count = gather->part_count;
    gather->whole_count = gather->part_count = 0;

    for (size_t i = 0; i < part_count && reader->operations->is_cold(reader); i++)
        TRY(ranges_add(list, partial_read_hint(list->dataset, gather->parts[i])));
    TRY(ranges_flush(list));
    TRY(check_wholes(gather, whole_count));
    for (size_t i = 0; i < part_count; i++)
        TRY(partial_read(list->dataset, gather->parts[i], list->error));
    return 0;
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
    struct range_list *list = &gather->list;
    struct file_piece piece = {file, intent, offset, size, destination};
    bool is_whole = size == file->size;
    if (size == 0 || dataset_checksum(list->dataset, file) == 0)
        return ranges_add(list, piece);
    if (!destination)
        return ranges_add(list, is_whole ? piece : partial_read_hint(list->dataset, piece));

    if (gather->whole_count == COUNT_OF(gather->wholes) ||
        gather->part_count == COUNT_OF(gather->parts))
        TRY(gather_flush(gather));
    if (!is_whole) {
        gather->parts[gather->part_count++] = piece;
        return 0;
    }
    gather->wholes[gather->whole_count++] = (struct whole_read){file, destination};
    return ranges_add(list, piece);
}
