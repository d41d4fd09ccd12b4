#include "pack/virtual_shard.h"

#include "base/out_range.h"

/* Returns the offset after the member. */
static int64_t put_member(const struct virtual_shard *virtual_shard, uint64_t position,
                          uint64_t offset, const struct out_range *window, struct error *error)
{
    const struct index *index = virtual_shard->dataset->index;
    uint32_t number = ((const uint32_t *)virtual_shard->layout->order.data)[position];
    struct path name;
    struct tar_member member = layout_member(index, number, &name);
    size_t frame_size = tar_header_size(&member);
    if (out_range_overlap(window, offset, frame_size).size > 0) {
        char frame[TAR_HEADER_CAPACITY];
        tar_header_write(&member, frame);
        out_range_put(window, offset, frame, frame_size);
    }
    struct overlap payload = out_range_overlap(window, offset + frame_size, member.size);
    if (payload.size > 0)
        TRY((int)dataset_read_file(virtual_shard->dataset, index_node(index, number), payload.data,
                                   payload.size, payload.skipped, error));
    return (int64_t)(offset + frame_size + round_up(member.size, TAR_BLOCK));
}

static ssize_t virtual_shard_read_at(struct input *base, void *data, size_t size, uint64_t offset,
                                     struct error *error)
{
    struct virtual_shard *virtual_shard = (struct virtual_shard *)base;
    if (offset >= base->size)
        return 0;
    struct out_range window = {data, offset, MIN(offset + size, base->size)};
    out_range_zero(&window, 0, base->size);
    if (offset < virtual_shard->member_offset) {
        virtual_shard->member = virtual_shard->first_member;
        virtual_shard->member_offset = 0;
    }
    uint64_t end = MIN(window.end, base->size - TAR_END_SIZE);
    for (uint64_t position = virtual_shard->member, at = virtual_shard->member_offset; at < end;
         position++) {
        if (at <= offset) {
            virtual_shard->member = position;
            virtual_shard->member_offset = at;
        }
        int64_t next = put_member(virtual_shard, position, at, &window, error);
        if (next < 0)
            return next;
        at = (uint64_t)next;
    }
    return (ssize_t)(window.end - window.start);
}

static struct input *find_shard(void *context, struct slice path)
{
    struct virtual_shard *virtual_shard = context;
    const struct shard *shard = layout_shard(virtual_shard->layout, (uint64_t)shard_number(path));
    virtual_shard->base = (struct input){virtual_shard_read_at, shard->size};
    virtual_shard->member = virtual_shard->first_member = shard->first_member;
    virtual_shard->member_offset = 0;
    return &virtual_shard->base;
}

struct input_override virtual_shard_input_override(struct virtual_shard *virtual_shard)
{
    return (struct input_override){find_shard, virtual_shard};
}
