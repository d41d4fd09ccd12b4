#include "pack/virtual_shard.h"

#include "base/out_range.h"
#include "pack/destination.h"

/* Returns the offset after the member. */
static int64_t put_member(const struct replica *replica, uint64_t position, uint64_t offset,
                          const struct window *window, struct error *error)
{
    const struct index *index = replica->dataset->index;
    uint32_t number = ((const uint32_t *)replica->layout->order.data)[position];
    struct path name;
    struct tar_member member = layout_member(index, number, &name);
    size_t frame_size = tar_frame_size(&member);
    if (window_overlap(window, offset, frame_size).size > 0) {
        char frame[TAR_FRAME_CAPACITY];
        tar_frame_write(&member, frame);
        window_put(window, offset, frame, frame_size);
    }
    struct overlap payload = window_overlap(window, offset + frame_size, member.size);
    if (payload.size > 0)
        TRY((int)dataset_read_file(replica->dataset, index_node(index, number), payload.data,
                                   payload.size, payload.skipped, error));
    return (int64_t)(offset + frame_size + round_up(member.size, TAR_BLOCK));
}

static ssize_t replica_read_at(struct input *base, void *data, size_t size, uint64_t offset,
                               struct error *error)
{
    struct replica *replica = (struct replica *)base;
    if (offset >= base->size)
        return 0;
    struct window window = {data, offset, MIN(offset + size, base->size)};
    window_zero(&window, 0, base->size);
    if (offset < replica->member_offset) {
        replica->member = replica->first_member;
        replica->member_offset = 0;
    }
    uint64_t end = MIN(window.end, base->size - TAR_FRAME_END_SIZE);
    for (uint64_t position = replica->member, at = replica->member_offset; at < end; position++) {
        if (at <= offset) {
            replica->member = position;
            replica->member_offset = at;
        }
        int64_t next = put_member(replica, position, at, &window, error);
        if (next < 0)
            return next;
        at = (uint64_t)next;
    }
    return (ssize_t)(window.end - window.start);
}

static struct input *find_shard(void *context, struct text path)
{
    struct replica *replica = context;
    const struct shard *shard =
        layout_shard(replica->layout, (uint64_t)destination_shard_number(path));
    replica->base = (struct input){replica_read_at, shard->size};
    replica->member = replica->first_member = shard->first_member;
    replica->member_offset = 0;
    return &replica->base;
}

struct stand_in replica_stand_in(struct replica *replica)
{
    return (struct stand_in){find_shard, replica};
}
