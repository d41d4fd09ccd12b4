#include "epoch/epoch.h"

#include "base/lock.h"
#include "base/number.h"
#include "epoch/shuffle.h"

#define NO_SHARD UINT32_MAX

enum {
    STRIDE_SLOTS = 61
};

/* Loaders deal shards out in turn, so each reader goes through them in steps of one size. */
struct reader_stride {
    pid_t reader;
    uint32_t shard;
    int64_t stride; /* 0 until its second shard */
};

struct epoch {
    struct sample_set *samples;
    struct epoch_order order;
    struct shuffle shuffle;
    uint64_t sample_count; /* of this rank */
    pthread_mutex_t mutex;
    uint32_t after_latest;
    struct reader_stride strides[STRIDE_SLOTS];
};

struct epoch_shard {
    const struct epoch *epoch;
    struct stream stream;
    _Atomic uint32_t next;
};

static uint64_t share_of(const struct epoch_order *order, uint64_t total)
{
    uint64_t share = total / order->world;
    uint64_t left = total % order->world;
    if (order->even == EVEN_NOT)
        return share + (order->rank < left);
    return share + (order->even == EVEN_PAD && left > 0);
}

int epoch_create(struct sample_set *samples, const struct epoch_order *order, struct epoch **epoch)
{
    *epoch = malloc(sizeof(**epoch));
    if (!*epoch)
        return -ENOMEM;
    **epoch = (struct epoch){
        .samples = sample_set_ref(samples),
        .order = *order,
        .shuffle = shuffle_of(order->seed, sample_set_sample_count(samples)),
        .sample_count = share_of(order, sample_set_sample_count(samples)),
    };
    pthread_mutex_init(&(*epoch)->mutex, NULL);
    return 0;
}

void epoch_free(struct epoch *epoch)
{
    if (epoch)
        sample_set_unref(epoch->samples);
    free(epoch);
}

struct sample_set *epoch_samples(const struct epoch *epoch)
{
    return epoch->samples;
}

uint32_t epoch_shard_count(const struct epoch *epoch)
{
    return (uint32_t)(round_up(epoch->sample_count, epoch->order.size) / epoch->order.size);
}

struct shard_walk {
    const struct epoch *epoch;
    uint64_t sample;
    uint64_t past;
    uint32_t file;
};

static struct shard_walk walk_of(const struct epoch *epoch, uint32_t shard)
{
    uint64_t first = shard * epoch->order.size;
    return (struct shard_walk){epoch, first, MIN(first + epoch->order.size, epoch->sample_count),
                               INDEX_NONE};
}

/* Moves to the shard's next file, if there is one. */
static bool walk_on(struct shard_walk *walk)
{
    const struct epoch *epoch = walk->epoch;
    if (walk->file != INDEX_NONE)
        walk->file = sample_set_next_file(epoch->samples, walk->file);
    if (walk->file == INDEX_NONE && walk->sample < walk->past) {
        uint64_t position = walk->sample++ * epoch->order.world + epoch->order.rank;
        uint32_t sample = shuffle_at(&epoch->shuffle, (uint32_t)(position % epoch->shuffle.count));
        walk->file = sample_set_first_file(epoch->samples, sample);
    }
    return walk->file != INDEX_NONE;
}

uint64_t epoch_shard_size(const struct epoch *epoch, uint32_t shard)
{
    const struct index *index = sample_set_dataset(epoch->samples)->index;
    uint64_t size = TAR_END_SIZE;
    for (struct shard_walk walk = walk_of(epoch, shard); walk_on(&walk);) {
        const struct index_node *file = index_node(index, walk.file);
        struct tar_member member = plan_member_of(index_path(index, file), file, file->size);
        size += tar_header_size(&member) + round_up(file->size, TAR_BLOCK);
    }
    return size;
}

/* Plans the shard's first `limit` files at most. */
static int plan_shard(const struct epoch *epoch, uint32_t shard, size_t limit,
                      const struct request_ctx *ctx, struct plan **plan, struct error *error)
{
    struct dataset *dataset = sample_set_dataset(epoch->samples);
    AUTO(buffer_release) struct buffer files = {0};
    size_t count = 0;
    for (struct shard_walk walk = walk_of(epoch, shard); count < limit && walk_on(&walk); count++) {
        if (count == MANIFEST_ENTRY_LIMIT)
            return error_set(error, -E2BIG,
                             "the shard has more than %d files; lower size=", MANIFEST_ENTRY_LIMIT);
        TRY(permissions_check(dataset->permissions, index_node(dataset->index, walk.file), error));
        if (buffer_append(&files, &walk.file, sizeof(walk.file)) < 0)
            return error_no_memory(error);
    }
    return plan_build_of_files(dataset, (const uint32_t *)files.data, count, ctx, plan, error);
}

static uint32_t guess_next(struct epoch *epoch, uint32_t shard, pid_t reader)
{
    LOCKED(&epoch->mutex);
    struct reader_stride *last = &epoch->strides[(uint32_t)reader % STRIDE_SLOTS];
    int64_t stride = last->reader == reader ? (int64_t)shard - last->shard : 0;
    int64_t step = shard == epoch->after_latest;
    if (stride > 0 && (last->stride == 0 || last->stride == stride))
        step = stride;
    *last = (struct reader_stride){reader, shard, stride};
    epoch->after_latest = shard + 1;
    return step > 0 && shard + step < epoch_shard_count(epoch) ? (uint32_t)(shard + step)
                                                               : NO_SHARD;
}

int epoch_shard_open(struct epoch *epoch, uint32_t number, pid_t reader,
                     const struct request_ctx *ctx, struct epoch_shard **shard, struct error *error)
{
    AUTO(free) struct epoch_shard *opened = malloc(sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    struct plan *plan = NULL;
    TRY(plan_shard(epoch, number, SIZE_MAX, ctx, &plan, error));
    *opened = (struct epoch_shard){.epoch = epoch, .next = guess_next(epoch, number, reader)};
    stream_open(&opened->stream, plan);
    *shard = TAKE(opened);
    return 0;
}

void epoch_shard_close(struct epoch_shard *shard)
{
    stream_close(&shard->stream);
    free(shard);
}

static void prefetch_next(struct epoch_shard *shard, const struct request_ctx *ctx)
{
    struct reader *reader = shard->stream.plan->dataset->reader;
    if (!reader->operations->is_cold(reader))
        return;
    uint32_t next = atomic_exchange(&shard->next, NO_SHARD);
    struct error ignored;
    AUTO(plan_unref) struct plan *plan = NULL;
    _Atomic uint64_t fetched_until = 0;
    size_t limit = (size_t)reader->readahead_factor * PLAN_AHEAD_ENTRIES;
    if (next != NO_SHARD && plan_shard(shard->epoch, next, limit, ctx, &plan, &ignored) == 0)
        plan_start_fetching(plan, &fetched_until);
}

ssize_t epoch_shard_read(struct epoch_shard *shard, char *data, size_t size, uint64_t offset,
                         const struct request_ctx *ctx)
{
    struct error error;
    struct stream *stream = &shard->stream;
    ssize_t count = stream_read(stream, data, size, offset, ctx, &error);
    if (count > 0 && MAX(stream->fetched_until, offset + size) >= stream->plan->body_end)
        prefetch_next(shard, ctx);
    return count;
}
