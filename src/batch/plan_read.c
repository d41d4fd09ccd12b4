/* Produces any range of a plan's stream: framing is computed, and payloads are gathered. Nothing
 * is kept between reads, since what is fetched ahead waits in the reader's cache. */
#include <batchfs/control.h>

#include "base/out_range.h"
#include "batch/plan.h"
#include "dataset/readv.h"

#define AHEAD_BYTES (4 * MIB)

static void put_raw_header(const struct plan *plan, const struct out_range *out)
{
    struct batchfs_raw_header header = {.count = (uint32_t)plan->count};
    memcpy(header.magic, BATCHFS_RAW_MAGIC, sizeof(header.magic));
    out_range_put(out, 0, &header, sizeof(header));

    size_t first = (MAX(out->start, sizeof(header)) - sizeof(header)) / sizeof(int64_t);
    for (size_t i = first; i < plan->count; i++) {
        uint64_t offset = sizeof(header) + i * sizeof(int64_t);
        if (offset >= out->end)
            break;
        out_range_put(out, offset, &plan->entries[i].length, sizeof(int64_t));
    }
}

static void put_tar_framing(const struct plan *plan, const struct plan_entry *entry,
                            const struct out_range *out)
{
    struct tar_member member = plan_member(plan, entry);
    struct overlap overlap = out_range_overlap(out, entry->stream_offset, entry->frame_size);
    if (overlap.size == entry->frame_size && overlap.data) {
        tar_header_write(&member, overlap.data);
    } else if (overlap.size > 0) {
        char frame[TAR_HEADER_CAPACITY];
        tar_header_write(&member, frame);
        out_range_put(out, entry->stream_offset, frame, entry->frame_size);
    }
    out_range_zero(out, entry->stream_offset + entry->frame_size + member.size,
                   round_up(member.size, TAR_BLOCK) - member.size);
}

/* If `out` has no data, its payloads are only fetched. */
static int add_payloads(const struct plan *plan, const struct out_range *out, struct readv *readv)
{
    for (size_t i = plan_entry_at(plan, out->start); i < plan->count; i++) {
        const struct plan_entry *entry = &plan->entries[i];
        if (entry->stream_offset >= out->end)
            break;
        if (plan->format == STREAM_TAR && out->data)
            put_tar_framing(plan, entry, out);
        struct overlap payload = out_range_overlap(out, entry->stream_offset + entry->frame_size,
                                                   plan_payload_size(entry));
        struct read_hint read_hint = {.start = entry->start,
                                      .end = entry->start + plan_payload_size(entry)};
        if (payload.size > 0)
            TRY(readv_add_hinted(readv, entry->file, read_hint, entry->start + payload.skipped,
                                 payload.size, payload.data));
    }
    return 0;
}

/* Read-ahead is topped up once half of it is used, so that small reads too fetch in bulk. */
static struct out_range range_ahead(const struct plan *plan, uint64_t position,
                                    _Atomic uint64_t *fetched_until)
{
    size_t readahead_factor = plan->dataset->reader->readahead_factor;
    uint64_t end = plan_entry_start(plan, plan_entry_at(plan, position) +
                                              readahead_factor * PLAN_AHEAD_ENTRIES);
    end = MAX(position, MIN(end, position + readahead_factor * AHEAD_BYTES));
    uint64_t start = *fetched_until;
    if (start < position || start > end)
        start = position;
    if (start - position > end - start)
        return (struct out_range){0};
    *fetched_until = end;
    return (struct out_range){.start = start, .end = end};
}

static int add_readahead(const struct plan *plan, uint64_t position,
                         _Atomic uint64_t *fetched_until, struct readv *readv)
{
    struct reader *reader = plan->dataset->reader;
    if (!fetched_until || !reader->operations->is_cold(reader))
        return 0;
    struct out_range ahead = range_ahead(plan, position, fetched_until);
    return add_payloads(plan, &ahead, readv);
}

void plan_start_fetching(const struct plan *plan, _Atomic uint64_t *fetched_until)
{
    struct error ignored;
    struct readv readv;
    readv_start(&readv, plan->dataset, &ignored);
    if (add_readahead(plan, 0, fetched_until, &readv) == 0)
        readv_flush(&readv);
}

ssize_t plan_read(const struct plan *plan, char *data, size_t size, uint64_t offset,
                  _Atomic uint64_t *fetched_until, struct error *error)
{
    if (offset >= plan->stream_size)
        return 0;
    struct out_range out = {data, offset, offset + MIN(size, plan->stream_size - offset)};
    if (plan->format == STREAM_RAW)
        put_raw_header(plan, &out);
    else if (plan->format == STREAM_TAR)
        out_range_zero(&out, plan->body_end, TAR_END_SIZE);

    struct readv readv;
    readv_start(&readv, plan->dataset, error);
    TRY(add_payloads(plan, &out, &readv));
    TRY(add_readahead(plan, out.end, fetched_until, &readv));
    TRY(readv_flush(&readv));
    return (ssize_t)(out.end - out.start);
}
