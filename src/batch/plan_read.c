/* Produces any window of a plan's stream: framing is computed, and payloads are gathered. Nothing
 * is kept between reads, since what is fetched ahead waits in the reader's cache. */
#include <batchfs/control.h>

#include "base/out_range.h"
#include "batch/plan_member.h"
#include "dataset/readv.h"

#define AHEAD_BYTES (4 * MIB)

size_t plan_entry_at(const struct plan *plan, uint64_t offset)
{
    size_t low = 0;
    size_t high = plan->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (plan->entries[middle].stream_offset <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static void put_raw_header(const struct plan *plan, const struct window *window)
{
    struct batchfs_raw_header header = {.count = (uint32_t)plan->count};
    memcpy(header.magic, BATCHFS_RAW_MAGIC, sizeof(header.magic));
    window_put(window, 0, &header, sizeof(header));

    size_t first = (MAX(window->start, sizeof(header)) - sizeof(header)) / sizeof(int64_t);
    for (size_t i = first; i < plan->count; i++) {
        uint64_t offset = sizeof(header) + i * sizeof(int64_t);
        if (offset >= window->end)
            break;
        window_put(window, offset, &plan->entries[i].length, sizeof(int64_t));
    }
}

static void put_tar_framing(const struct plan *plan, const struct plan_entry *entry,
                            const struct window *window)
{
    struct tar_member member = plan_member(plan, entry);
    struct overlap overlap = window_overlap(window, entry->stream_offset, entry->frame_size);
    if (overlap.size == entry->frame_size && overlap.data) {
        tar_frame_write(&member, overlap.data);
    } else if (overlap.size > 0) {
        char frame[TAR_FRAME_CAPACITY];
        tar_frame_write(&member, frame);
        window_put(window, entry->stream_offset, frame, entry->frame_size);
    }
    window_zero(window, entry->stream_offset + entry->frame_size + member.size,
                round_up(member.size, TAR_BLOCK) - member.size);
}

/* A window with no data is only fetched. */
static int gather_window(const struct plan *plan, const struct window *window,
                         struct gather *gather)
{
    for (size_t i = plan_entry_at(plan, window->start); i < plan->count; i++) {
        const struct plan_entry *entry = &plan->entries[i];
        if (entry->stream_offset >= window->end)
            break;
        if (plan->format == STREAM_TAR && window->data)
            put_tar_framing(plan, entry, window);
        struct overlap payload = window_overlap(window, entry->stream_offset + entry->frame_size,
                                                plan_payload_size(entry));
        struct intent intent = {.start = entry->start,
                                .end = entry->start + plan_payload_size(entry)};
        if (payload.size > 0)
            TRY(gather_add_part(gather, entry->file, intent, entry->start + payload.skipped,
                                payload.size, payload.data));
    }
    return 0;
}

/* Read-ahead is topped up once half of it is used, so that small reads too fetch in bulk. */
static struct window window_ahead(const struct plan *plan, uint64_t position,
                                  _Atomic uint64_t *fetched_until)
{
    size_t reach = plan->dataset->reader->reach;
    uint64_t end =
        plan_entry_start(plan, plan_entry_at(plan, position) + reach * PLAN_AHEAD_ENTRIES);
    end = MAX(position, MIN(end, position + reach * AHEAD_BYTES));
    uint64_t start = *fetched_until;
    if (start < position || start > end)
        start = position;
    if (start - position > end - start)
        return (struct window){0};
    *fetched_until = end;
    return (struct window){.start = start, .end = end};
}

static int gather_ahead(const struct plan *plan, uint64_t position, _Atomic uint64_t *fetched_until,
                        struct gather *gather)
{
    struct reader *reader = plan->dataset->reader;
    if (!reader->operations->is_cold(reader))
        return 0;
    struct window ahead = window_ahead(plan, position, fetched_until);
    return gather_window(plan, &ahead, gather);
}

void plan_start_fetching(const struct plan *plan, _Atomic uint64_t *fetched_until)
{
    struct error ignored;
    struct gather gather;
    gather_start(&gather, plan->dataset, &ignored);
    if (gather_ahead(plan, 0, fetched_until, &gather) == 0)
        gather_flush(&gather);
}

ssize_t plan_read(const struct plan *plan, char *data, size_t size, uint64_t offset,
                  _Atomic uint64_t *fetched_until, struct error *error)
{
    if (offset >= plan->stream_size)
        return 0;
    struct window window = {data, offset, offset + MIN(size, plan->stream_size - offset)};
    if (plan->format == STREAM_RAW)
        put_raw_header(plan, &window);
    else if (plan->format == STREAM_TAR)
        window_zero(&window, plan->body_end, TAR_FRAME_END_SIZE);

    struct gather gather;
    gather_start(&gather, plan->dataset, error);
    TRY(gather_window(plan, &window, &gather));
    TRY(gather_ahead(plan, window.end, fetched_until, &gather));
    TRY(gather_flush(&gather));
    return (ssize_t)(window.end - window.start);
}
