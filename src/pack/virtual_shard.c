#include "pack/virtual_shard.h"

#include "base/out_range.h"
#include "dataset/readv.h"

/* Returns the offset after the member. */
static int64_t put_member(const struct virtual_shard *view, uint64_t position, uint64_t offset,
                          const struct out_range *range, struct error *error)
{
    const struct index *index = view->dataset->index;
    uint32_t number = ((const uint32_t *)view->layout->members.data)[position];
    struct path name;
    struct tar_member member = layout_member(index, number, &name);
    size_t header_size = tar_header_size(&member);
    if (out_range_overlap(range, offset, header_size).size > 0) {
        char header[TAR_HEADER_CAPACITY];
        tar_header_write(&member, header);
        out_range_put(range, offset, header, header_size);
    }
    struct overlap payload = out_range_overlap(range, offset + header_size, member.size);
    if (payload.size > 0)
        TRY((int)readv_file(view->dataset, index_node(index, number), payload.data, payload.size,
                            payload.skipped, error));
    return (int64_t)(offset + header_size + round_up(member.size, TAR_BLOCK));
}

static ssize_t virtual_shard_read_at(struct input *base, void *data, size_t size, uint64_t offset,
                                     struct error *error)
{
    struct virtual_shard *view = (struct virtual_shard *)base;
    if (offset >= base->size)
        return 0;
    struct out_range range = {data, offset, MIN(offset + size, base->size)};
    out_range_zero(&range, 0, base->size);
    if (offset < view->member_offset) {
        view->member = view->first_member;
        view->member_offset = 0;
    }
    uint64_t end = MIN(range.end, base->size - TAR_END_SIZE);
    for (uint64_t position = view->member, at = view->member_offset; at < end; position++) {
        if (at <= offset) {
            view->member = position;
            view->member_offset = at;
        }
        int64_t next = put_member(view, position, at, &range, error);
        if (next < 0)
            return next;
        at = (uint64_t)next;
    }
    return (ssize_t)(range.end - range.start);
}

static struct input *find_shard(void *context, struct slice path)
{
    struct virtual_shard *view = context;
    const struct shard *shard =
        layout_shard(view->layout, (uint64_t)shard_number(path) - view->layout->first_number);
    view->base = (struct input){virtual_shard_read_at, shard->size};
    view->member = view->first_member = shard->first_member;
    view->member_offset = 0;
    return &view->base;
}

struct input_override virtual_shard_input_override(struct virtual_shard *view)
{
    return (struct input_override){find_shard, view};
}
