#include "cache/working_set.h"

enum {
    /* About what a tar spends on each file besides its bytes. */
    FRAMING = 1024,
    /* A request for each sample costs more than fetching this many times their bytes. */
    SPARSEST = 3,
};

struct working_set *working_set_create(uint32_t object_count)
{
    struct working_set *set = calloc(1, sizeof(*set) + object_count * sizeof(*set->spans));
    if (set) {
        set->references = 1;
        set->object_count = object_count;
    }
    return set;
}

void working_set_add(struct working_set *set, uint32_t object, uint64_t offset, uint64_t size)
{
    struct object_span *span = &set->spans[object];
    uint64_t start = offset - MIN(offset, (uint64_t)FRAMING);
    span->extent.start = span->used == 0 ? start : MIN(span->extent.start, start);
    span->extent.end = MAX(span->extent.end, offset + size);
    span->used += size + FRAMING;
    set->file_bytes += size;
}

void working_set_finish(struct working_set *set)
{
    for (struct object_span *span = set->spans; span < set->spans + set->object_count; span++) {
        if (span->extent.end - span->extent.start > SPARSEST * span->used)
            span->extent = (struct extent){0};
        set->dense_bytes += span->extent.end - span->extent.start;
    }
}

void working_set_join(struct working_set *set, const struct working_set *other)
{
    set->file_bytes += other->file_bytes;
    set->dense_bytes = 0;
    for (uint32_t object = 0; object < set->object_count; object++) {
        struct object_span *span = &set->spans[object];
        const struct object_span *added = &other->spans[object];
        if (added->extent.end > 0 && span->extent.end == 0)
            *span = *added;
        else if (added->extent.end > 0)
            *span = (struct object_span){{MIN(span->extent.start, added->extent.start),
                                          MAX(span->extent.end, added->extent.end)},
                                         span->used + added->used};
    }
    working_set_finish(set);
}

struct working_set *working_set_ref(struct working_set *set)
{
    if (set)
        set->references++;
    return set;
}

void working_set_unref(struct working_set *set)
{
    if (set && --set->references == 0)
        free(set);
}
