/* One rank's share of a shuffled sample set, cut into shards. Nothing is kept of a shard until it
 * is opened. Any thread may call these. */
#pragma once

#include "batch/stream.h"
#include "epoch/epoch_spec.h"
#include "epoch/sample_set.h"

struct epoch;

int epoch_create(struct sample_set *samples, const struct epoch_order *order, struct epoch **epoch);
void epoch_free(struct epoch *epoch);

struct sample_set *epoch_samples(const struct epoch *epoch);
uint32_t epoch_shard_count(const struct epoch *epoch);
uint64_t epoch_shard_size(const struct epoch *epoch, uint32_t shard);

/* An open shard. It starts on its reader's next one as it nears its end. */
struct epoch_shard;

/* `reader` tells apart those who take turns at the shards. The epoch must outlive the shard. */
int epoch_shard_open(struct epoch *epoch, uint32_t number, pid_t reader,
                     const struct request_ctx *ctx, struct epoch_shard **shard,
                     struct error *error);
void epoch_shard_close(struct epoch_shard *shard);

ssize_t epoch_shard_read(struct epoch_shard *shard, char *data, size_t size, uint64_t offset,
                         const struct request_ctx *ctx);
