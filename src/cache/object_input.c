#include "cache/object_input.h"

#define LONG_JUMP (8 * MIB)
#define FIRST_AHEAD (8 * MIB)

static struct object find_only_object(const void *context, uint32_t number)
{
    (void)number;
    return ((const struct object_input *)context)->object;
}

static void make_streaming(struct object_input *input, struct read_range *range)
{
    uint64_t offset = range->offset;
    if (offset < input->run.start)
        input->run = (struct sequential_run){offset, offset};
    uint64_t ahead = sequential_follow(&input->run, offset, range->size, LONG_JUMP,
                                       reader_most_ahead(input->reader));
    range->file = range->wanted =
        context_range_within(input->run.start, input->base.size, offset, range->size);
    /* A scan from the front will probably go all the way. */
    if (input->run.start == 0)
        ahead = MAX(ahead, FIRST_AHEAD);
    if (offset / CACHE_BLOCK != input->last_block)
        range->ahead = (uint32_t)MIN(ahead, range->file.after);
    input->last_block = offset / CACHE_BLOCK;
}

static ssize_t object_read_at(struct input *base, void *data, size_t size, uint64_t offset,
                              struct error *error)
{
    struct object_input *input = (struct object_input *)base;
    if (offset >= base->size || size == 0)
        return 0;
    struct read_range range = {
        .size = (uint32_t)MIN(size, base->size - offset), .offset = offset, .destination = data};
    if (!input->no_readahead)
        make_streaming(input, &range);
    if ((input->no_readahead || offset / CACHE_BLOCK == input->run.start / CACHE_BLOCK) &&
        buffer_append(&input->short_reads, &range, sizeof(range)) < 0)
        return error_no_memory(error);
    int result = reader_read(input->reader, &range, 1, error);
    if (result < 0)
        input->failure = result;
    return result < 0 ? result : (ssize_t)range.size;
}

int object_input_open(struct object_input *input, const struct object *object,
                      const struct caching *caching)
{
    *input = (struct object_input){
        .base = {object_read_at, object->size}, .object = *object, .last_block = UINT64_MAX};
    return caching_reader_create(
        (struct object_catalog){.find = find_only_object, .context = input, .count = 1}, caching,
        NULL, &input->reader);
}

void object_input_close(struct object_input *input)
{
    if (input->reader)
        input->reader->operations->free(input->reader);
    input->reader = NULL;
    buffer_release(&input->short_reads);
}

void object_input_evict(struct object_input *input)
{
    if (!input->reader)
        return;
    struct error ignored;
    reader_evict(input->reader, (const struct read_range *)input->short_reads.data,
                 input->short_reads.size / sizeof(struct read_range), &ignored);
    for (uint64_t offset = 0; offset < input->base.size; offset += READER_LARGEST_EVICTION) {
        struct read_range range = {
            .size = (uint32_t)MIN(input->base.size - offset, READER_LARGEST_EVICTION),
            .offset = offset};
        reader_evict(input->reader, &range, 1, &ignored);
    }
}

void object_input_hint(struct object_input *input, uint64_t offset, uint32_t size)
{
    struct error ignored;
    struct read_range range = {.size = size, .offset = offset};
    reader_read(input->reader, &range, 1, &ignored);
}
